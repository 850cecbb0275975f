"""What promote, pause, resume, rollback and retry put in `spec.rollout`, or why they refuse."""

from typing import NamedTuple

from dbsched_api.policy import SchedulingPolicy
from dbsched_api.policy_status import Outcome, Phase
from dbsched_api.revision import KERNEL
from dbsched_api.rollout import next_request
from dbsched_cli.errors import Failure, listed


class Edit(NamedTuple):
    field: str
    """In `spec.rollout`, and for a revision in `status.handled` too."""
    value: str | bool | None
    summary: str


def pause(policy: SchedulingPolicy) -> Edit:
    return Edit("paused", True, f"Paused {policy.metadata.full_name}; its analysis goes on.")


def resume(policy: SchedulingPolicy) -> Edit:
    if not policy.spec.rollout.paused and _at_pause_step(policy):
        raise Failure(
            f"{policy.metadata.full_name} is at a pause step, which dbsched promote passes"
        )
    summary = "Resumed {}." if policy.spec.rollout.paused else "{} was not paused."
    return Edit("paused", None, summary.format(policy.metadata.full_name))


def promote(policy: SchedulingPolicy) -> Edit:
    candidate = _candidate(policy, "promote")
    if policy.status.phase is Phase.ROLLED_BACK:
        raise Failure(f"{candidate} was rolled back; change the spec, or run dbsched retry")
    if policy.spec.rollout.paused:
        raise Failure(
            f"{policy.metadata.full_name} has rollout.paused set; run dbsched resume first"
        )
    if not _at_pause_step(policy):
        raise Failure(f"{candidate} is not at a pause step: {policy.status.message}")
    request = next_request(candidate, policy.status.handled.promote)
    return Edit("promote", request, f"Promoted {candidate} past its pause.")


def retry(policy: SchedulingPolicy) -> Edit:
    candidate = _candidate(policy, "retry")
    if policy.status.phase is not Phase.ROLLED_BACK:
        raise Failure(f"{candidate} has not been rolled back: {policy.status.message}")
    request = next_request(candidate, policy.status.handled.retry)
    return Edit("retry", request, f"Started {candidate} again.")


def rollback(policy: SchedulingPolicy, target: str | None) -> Edit:
    """By default end the rollout under way or, if there is none, go one revision back."""
    status = policy.status
    stable = status.stable_revision or KERNEL
    promoted = [entry.revision for entry in status.history if entry.outcome is Outcome.PROMOTED]
    choices = dict.fromkeys([stable, *promoted, KERNEL])
    if target is None and status.phase is Phase.ROLLED_BACK and stable != KERNEL:
        further = listed(choices.keys() - {stable})
        raise Failure(f"already rolled back to {stable}; to go further, give --to: {further}")
    if target is None and status.progress:
        target = stable
    if target is None and stable == KERNEL:
        raise Failure(
            f"{policy.metadata.full_name} enforces nothing, so there is nothing to roll back"
        )
    if target is None:
        older = promoted[promoted.index(stable) + 1 :] if stable in promoted else []
        target = next(iter(older), KERNEL)
    if target not in choices:
        raise Failure(f"{target!r} is not a promoted revision; choose from: {listed(choices)}")
    request = next_request(target, status.handled.rollback_to)
    return Edit("rollbackTo", request, f"Rolled {policy.metadata.full_name} back to {target}.")


def _candidate(policy: SchedulingPolicy, verb: str) -> str:
    if policy.status.observed_generation != policy.metadata.generation:
        raise Failure("the operator has not seen the latest edit; try again, or run dbsched doctor")
    if policy.status.candidate_revision is None:
        raise Failure(f"{policy.metadata.full_name} has no candidate to {verb}")
    return policy.status.candidate_revision


def _at_pause_step(policy: SchedulingPolicy) -> bool:
    """By its status, since a team cannot read the steps."""
    return any(each.reason == "PauseStep" for each in policy.status.conditions)
