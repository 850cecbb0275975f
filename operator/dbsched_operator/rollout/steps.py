"""Moves a candidate through its steps."""

import hashlib
import json
from dataclasses import dataclass, replace

from dbsched_api.analysis import Verdict
from dbsched_api.database import Mode
from dbsched_api.policy_status import Progress
from dbsched_api.rollout import Pause, Rollout, Step, last_canary, next_request
from dbsched_operator import first_release
from dbsched_operator.rollout.diff import Diff
from dbsched_operator.rollout.evaluation import (
    Assignment,
    Result,
    as_canary,
    in_shadow,
    proven,
    untried,
)
from dbsched_operator.rollout.requests import pending
from dbsched_operator.rollout.state import State, moment


@dataclass(frozen=True, slots=True)
class Transition:
    state: State
    message: str = ""
    assignment: Assignment | None = None
    paused_by: str | None = None
    """The reason, if the rollout is waiting for a person or a pause."""


def advance(state: State, rollout: Rollout, diff: Diff) -> Transition:
    """Take a candidate that has not failed as far as it can go now."""
    revision, now_s = diff.candidate.revision, diff.fleet.now_s
    steps = rollout.effective_steps
    if state.progress and state.progress.plan != _plan(rollout):
        state = replace(state, progress=None, analysis=None)
        state = state.noting("Superseded", f"the rollout of {revision} ended: its steps changed")
    if state.progress is None:
        if rollout.paused:
            return Transition(state, "rollout.paused is set", paused_by="PausedInSpec")
        if waiting := _upgrading(diff):
            return Transition(state, waiting)
        if not steps:
            return Transition(state.promoted(revision, "the rollout has no steps", now_s))
        progress = Progress(
            trial=f"{revision}-{int(now_s)}",
            plan=_plan(rollout),
            step=0,
            steps=len(steps),
            step_started_at=moment(now_s),
        )
        state = replace(state, progress=progress, analysis=None)
        state = state.noting("RolloutStarted", f"{revision} is at {_title(progress, steps[0])}")
    return _run_step(state, rollout, diff)


def _run_step(state: State, rollout: Rollout, diff: Diff) -> Transition:
    progress, revision, now_s = (state.progress, diff.candidate.revision, diff.fleet.now_s)
    assert progress
    if harm := _abandoned(diff, progress.trial):
        return Transition(state.rolled_back(revision, harm, now_s))
    # By now every report that is not stale was made with the transfers in place.
    if now_s - progress.step_started_at.timestamp() > diff.fleet.silence_s and diff.is_moot:
        return Transition(state.promoted(revision, "it enforces nothing new", now_s))
    enforced = (e.name for e in diff.candidate.databases if e.mode is Mode.ENFORCE)
    stops, upgrading = diff.fleet.stopped(enforced), _upgrading(diff)
    if stops or upgrading:
        # Windows in which the candidate did not decide would pass it, so the step starts over.
        progress = progress.model_copy(update={"exposed_since": None})
        state = replace(state, progress=progress, analysis=None)
        if upgrading and not stops:
            return Transition(state, upgrading)
        message = (
            f"dbsched stop holds the rollout ({stops[0]}), and the step starts again afterwards"
        )
        return Transition(state, message, None, "Stopped")

    result = _evaluate(state, progress, rollout, diff)
    if result.assignment and progress.exposed_since is None:
        progress = progress.model_copy(update={"exposed_since": moment(now_s)})
    state = replace(state, progress=progress, analysis=result.analysis)
    if result.verdict is Verdict.FAILED:
        return Transition(state.rolled_back(revision, result.message, now_s))

    step = rollout.possible_steps[progress.step]
    title, passed = _title(progress, step), result.verdict is Verdict.PASSED
    if rollout.paused:
        message = f"{title}: rollout.paused is set; {result.message}"
        return Transition(state, message, result.assignment, "PausedInSpec")
    if step.pause and pending(rollout.promote, state.handled.promote) == revision:
        return _next_step(state.handling(promote=rollout.promote), "promote", rollout, diff)
    if step.pause and not (passed and _has_elapsed(step.pause, progress, now_s)):
        request = next_request(revision, state.handled.promote)
        wait = f"{step.pause.duration}, or for " if step.pause.duration else ""
        message = f"{title}: waiting for {wait}rollout.promote: {request}; {result.message}"
        return Transition(state, message, result.assignment, "PauseStep")
    if passed:
        return _next_step(state, result.message, rollout, diff)
    return Transition(state, f"{title}: {result.message}", result.assignment)


def _evaluate(state: State, progress: Progress, rollout: Rollout, diff: Diff) -> Result:
    """A pause leaves the step before it in force, and goes on judging it."""
    since_s = (progress.exposed_since or moment(diff.fleet.now_s)).timestamp()
    for step in reversed(rollout.possible_steps[: progress.step + 1]):
        if step.shadow:
            return in_shadow(step.shadow, diff, progress.trial, since_s, rollout.analysis)
        if step.canary:
            waited_s = diff.fleet.now_s - progress.step_started_at.timestamp()
            if waited_s >= step.canary.duration.seconds and diff.takes_nothing:
                return Result(Verdict.PASSED, "no other pod uses more CPU than it requests")
            return as_canary(
                step.canary, diff, progress.trial, since_s, state.analysis, rollout.analysis
            )
    return Result(Verdict.PASSED, "no node has the candidate yet")


def _next_step(state: State, why: str, rollout: Rollout, diff: Diff) -> Transition:
    progress, revision, now_s = (state.progress, diff.candidate.revision, diff.fleet.now_s)
    assert progress
    steps = rollout.possible_steps
    passed = f"{_title(progress, steps[progress.step])} passed: {why}"
    judged = set(progress.judged)
    if state.analysis and (canary := last_canary(steps[: progress.step + 1])):
        judged |= proven(canary, diff, state.analysis.judged)
    update: dict[str, object] = {"step": progress.step + 1, "step_started_at": moment(now_s)}
    update["judged"] = tuple(sorted(judged))
    if progress.step + 1 == progress.steps:
        if progress.steps == len(steps) or not (left := untried(diff, judged)):
            return Transition(state.promoted(revision, passed, now_s))
        update["steps"] = len(steps)
        passed += f"; a step is added, as none has judged {left[0]}"
    if not steps[progress.step + 1].pause:
        state, update["exposed_since"] = replace(state, analysis=None), None
    progress = progress.model_copy(update=update)
    message = f"{revision} is at {_title(progress, steps[progress.step])}, since {passed}"
    state = replace(state, progress=progress).noting("StepPassed", message)
    return _run_step(state, rollout, diff)


def _upgrading(diff: Diff) -> str | None:
    """An upgrade's model is there before its agents are. An old one might refuse it, and so fail
    a good candidate, or not tell that it never decides. Nor may an agent pass settings that it
    was never given, since it cannot read them."""
    outdated = diff.fleet.outdated()
    if outdated and not diff.new_model:
        changed = set(diff.changed)
        entries = (entry for entry in diff.candidate.databases if entry.name in changed)
        too_new = not all(map(first_release.can_read, entries))
        outdated = [node for node in outdated if too_new and first_release.runs_on(node)]
    if not outdated:
        return None
    what = "the new model" if diff.new_model else "the candidate"
    more = f" and {len(outdated) - 1} more" if len(outdated) > 1 else ""
    return f"{what} waits for the agent on {outdated[0].name}{more} to be upgraded"


def _abandoned(diff: Diff, trial: str) -> str | None:
    """Bad news counts however old it is: the node may have been silenced by the same harm."""
    for node in diff.fleet.nodes:
        if (report := node.last_report) and report.abandoned and report.abandoned.trial == trial:
            return f"node {node.name} gave it up: {report.abandoned.message[:500]}"
    return None


def _has_elapsed(pause: Pause, progress: Progress, now_s: float) -> bool:
    waited_s = now_s - progress.step_started_at.timestamp()
    return pause.duration is not None and waited_s >= pause.duration.seconds


def _title(progress: Progress, step: Step) -> str:
    kind = "shadow" if step.shadow else "canary" if step.canary else "pause"
    return f"step {progress.step + 1} of {progress.steps} ({kind})"


def _plan(rollout: Rollout) -> str:
    steps = [step.wire() for step in rollout.effective_steps]
    text = json.dumps([steps, rollout.analysis.interval], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:10]
