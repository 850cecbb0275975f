"""Moves a candidate through its steps."""

import hashlib
import json
from dataclasses import dataclass, replace

from dbsched_api import latch
from dbsched_api.analysis import Verdict
from dbsched_api.database import Mode
from dbsched_api.policy_status import Progress
from dbsched_api.rollout import Pause, Rollout, Step, last_canary, next_request
from dbsched_operator.rollout.contest import Contest
from dbsched_operator.rollout.exposure import (
    Exposure,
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
    exposure: Exposure | None = None
    paused_by: str | None = None
    """The reason, if the rollout is waiting for a person or a pause."""


def advance(state: State, rollout: Rollout, contest: Contest) -> Transition:
    """Take a candidate that has not failed as far as it can go now."""
    revision, now_s = contest.candidate.revision, contest.fleet.now_s
    steps = rollout.effective_steps
    if state.progress and state.progress.plan != _plan(rollout):
        state = replace(state, progress=None, analysis=None)
        state = state.noting("Superseded", f"the rollout of {revision} ended: its steps changed")
    if state.progress is None:
        if rollout.paused:
            return Transition(state, "rollout.paused is set", paused_by="PausedInSpec")
        if waiting := _upgrading(contest):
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
    return _run_step(state, rollout, contest)


def _run_step(state: State, rollout: Rollout, contest: Contest) -> Transition:
    progress, revision, now_s = state.progress, contest.candidate.revision, contest.fleet.now_s
    assert progress
    if harm := _abandoned(contest, progress.trial):
        return Transition(state.rolled_back(revision, harm, now_s))
    # By now every report that is not stale was made with the transfers in place.
    if now_s - progress.step_started_at.timestamp() > contest.fleet.silence_s and contest.is_moot:
        return Transition(state.promoted(revision, "it enforces nothing new", now_s))
    key, upgrading = _latch(contest), _upgrading(contest)
    if key or upgrading:
        # Windows in which the candidate did not decide would pass it, so the step starts over.
        progress = progress.model_copy(update={"exposed_since": None})
        state = replace(state, progress=progress, analysis=None)
        if upgrading and not key:
            return Transition(state, upgrading)
        message = f"dbsched stop holds the rollout ({key}), and the step starts again afterwards"
        return Transition(state, message, None, "Stopped")

    result = _expose(state, progress, rollout, contest)
    if result.exposure and progress.exposed_since is None:
        progress = progress.model_copy(update={"exposed_since": moment(now_s)})
    state = replace(state, progress=progress, analysis=result.analysis)
    if result.verdict is Verdict.FAILED:
        return Transition(state.rolled_back(revision, result.message, now_s))

    step = rollout.possible_steps[progress.step]
    title, passed = _title(progress, step), result.verdict is Verdict.PASSED
    if rollout.paused:
        message = f"{title}: rollout.paused is set; {result.message}"
        return Transition(state, message, result.exposure, "PausedInSpec")
    if step.pause and pending(rollout.promote, state.handled.promote) == revision:
        return _next_step(state.handling(promote=rollout.promote), "promote", rollout, contest)
    if step.pause and not (passed and _has_elapsed(step.pause, progress, now_s)):
        request = next_request(revision, state.handled.promote)
        wait = f"{step.pause.duration}, or for " if step.pause.duration else ""
        message = f"{title}: waiting for {wait}rollout.promote: {request}; {result.message}"
        return Transition(state, message, result.exposure, "PauseStep")
    if passed:
        return _next_step(state, result.message, rollout, contest)
    return Transition(state, f"{title}: {result.message}", result.exposure)


def _expose(state: State, progress: Progress, rollout: Rollout, contest: Contest) -> Result:
    """A pause leaves the step before it in force, and goes on judging it."""
    since_s = (progress.exposed_since or moment(contest.fleet.now_s)).timestamp()
    for step in reversed(rollout.possible_steps[: progress.step + 1]):
        if step.shadow:
            return in_shadow(step.shadow, contest, progress.trial, since_s, rollout.analysis)
        if step.canary:
            return as_canary(
                step.canary, contest, progress.trial, since_s, state.analysis, rollout.analysis
            )
    return Result(Verdict.PASSED, "no node has the candidate yet")


def _next_step(state: State, why: str, rollout: Rollout, contest: Contest) -> Transition:
    progress, revision, now_s = state.progress, contest.candidate.revision, contest.fleet.now_s
    assert progress
    steps = rollout.possible_steps
    passed = f"{_title(progress, steps[progress.step])} passed: {why}"
    judged = set(progress.judged)
    if state.analysis and (canary := last_canary(steps[: progress.step + 1])):
        judged |= proven(canary, contest, state.analysis.judged)
    update: dict[str, object] = {"step": progress.step + 1, "step_started_at": moment(now_s)}
    update["judged"] = tuple(sorted(judged))
    if progress.step + 1 == progress.steps:
        if progress.steps == len(steps) or not (left := untried(contest, judged)):
            return Transition(state.promoted(revision, passed, now_s))
        update["steps"] = len(steps)
        passed += f"; a step is added, as none has judged {left[0]}"
    if not steps[progress.step + 1].pause:
        state, update["exposed_since"] = replace(state, analysis=None), None
    progress = progress.model_copy(update=update)
    message = f"{revision} is at {_title(progress, steps[progress.step])}, since {passed}"
    state = replace(state, progress=progress).noting("StepPassed", message)
    return _run_step(state, rollout, contest)


def _upgrading(contest: Contest) -> str | None:
    """An upgrade's model is there before its agents are. An old one might refuse it, and so fail
    a good candidate, or not tell that it never decides."""
    if not contest.new_model:
        return None
    if not (outdated := contest.fleet.outdated()):
        return None
    more = f" and {len(outdated) - 1} more" if len(outdated) > 1 else ""
    return f"the new model waits for the agent on {outdated[0].name}{more} to be upgraded"


def _abandoned(contest: Contest, trial: str) -> str | None:
    """Bad news counts however old it is: the node may have been silenced by the same harm."""
    for node in contest.fleet.nodes:
        if (report := node.last_report) and report.abandoned and report.abandoned.trial == trial:
            return f"node {node.name} gave it up: {report.abandoned.message[:500]}"
    return None


def _latch(contest: Contest) -> str | None:
    enforced = (entry.name for entry in contest.candidate.databases if entry.mode is Mode.ENFORCE)
    keys = (latch.FLEET, *map(latch.key, enforced))
    return next((key for key in keys if key in contest.fleet.latches), None)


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
