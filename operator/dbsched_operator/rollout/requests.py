"""Which revision is stable and which is the candidate, given what the spec now asks for."""

from collections.abc import Mapping
from dataclasses import replace

from dbsched_api.database import Mode
from dbsched_api.policy import PolicySpec
from dbsched_api.policy_status import Outcome
from dbsched_api.revision import KERNEL, Revision
from dbsched_api.rollout import Rollout, parse_request
from dbsched_operator.rollout.state import State


def settle(
    state: State,
    spec: PolicySpec,
    wanted: Revision | None,
    stored: Mapping[str, Revision],
    now_s: float,
) -> State:
    """`wanted` is the spec's revision; None if its model cannot be had. `stored` includes it."""
    name = wanted.name if wanted else None
    state = _forget_withdrawn(state, spec.rollout)
    if state.stable not in stored:
        message = f"the record of {state.stable} was deleted, so nothing is enforced for now"
        state = replace(state, stable=KERNEL).noting("StableLost", message, warning=True)
    state = keep_exclusions(state, spec, stored, now_s)
    state = _roll_back_to(state, spec.rollout.rollback_to, name, stored, now_s)
    if (
        wanted
        and wanted.name != state.stable
        and spec.mode is Mode.ENFORCE
        and _adds_nothing(wanted, stored[state.stable], spec)
    ):
        state = replace(state, analysis=None).promoted(
            wanted.name, "it enforces nothing new", now_s
        )

    candidate = None if name == state.stable else name
    if candidate != state.candidate or spec.mode is not Mode.ENFORCE:
        if state.progress:
            why = "the spec changed" if spec.mode is Mode.ENFORCE else f"the mode is {spec.mode}"
            state = state.noting("Superseded", f"the rollout of {state.candidate} ended: {why}")
        state = replace(state, candidate=candidate, progress=None, analysis=None)
    if wanted:
        state = _expire_promote(_retry(state, spec.rollout.retry), spec.rollout.promote)
    return state


def keep_failure(
    state: State, wanted: Revision, stored: Mapping[str, Revision], builtin: bool, now_s: float
) -> State:
    """For a spec that has not been edited: an upgrade's defaults and built-in model give its
    revision a new name, which must not bring back what was rolled back."""
    failed = state.failure and stored.get(state.failure.revision)
    if not (state.failure and failed) or wanted.name in (failed.name, state.stable):
        return state
    old, new = ([e.without_new_defaults() for e in each.databases] for each in (failed, wanted))
    if old != new or not (builtin or failed.model_digest == wanted.model_digest):
        return state
    why = f"it is {failed.name} under a new release: {state.failure.message}"
    return state.rolled_back(wanted.name, why, now_s)


def keep_exclusions(
    state: State, spec: PolicySpec, stored: Mapping[str, Revision], now_s: float
) -> State:
    """Pods that leave an entry in Shadow or Disabled must not become enforced with no rollout.

    Such an entry is in no revision, so the spec's revision does not change. The stable one does:
    it takes in the entry as an exclusion, which makes the spec's revision a candidate.
    """
    if not (state.exclusions and state.exclusions in stored and state.stable in stored):
        return state
    # A mode that is lowered now can be raised again with no rollout, so modes are left out.
    entries = tuple(entry.model_copy(update={"mode": None}) for entry in spec.databases)
    enforcing = spec.model_copy(update={"mode": Mode.ENFORCE, "databases": entries})
    excluding = stored[state.exclusions]
    if excluding.within(enforcing).databases == stored[state.stable].within(enforcing).databases:
        return state
    why = f"it is {state.stable}, without the pods that leave an entry in Shadow or Disabled"
    return state.promoted(excluding.name, why, now_s)


def pending(request: str | None, handled: str | None) -> str | None:
    """The revision that a request names, unless it has been acted on."""
    if request is None:
        return None
    (revision, count), (last_revision, last_count) = map(parse_request, (request, handled or ""))
    return revision if revision != last_revision or count > last_count else None


def _forget_withdrawn(state: State, rollout: Rollout) -> State:
    """A request that is removed and then made again is a new one."""
    fields = type(state.handled).model_fields
    return state.handling(**{field: None for field in fields if getattr(rollout, field) is None})


def _adds_nothing(wanted: Revision, stable: Revision, spec: PolicySpec) -> bool:
    """Whether the edit only dropped or lowered entries, which is in force already."""
    same_model = wanted.model_digest == stable.model_digest or not wanted.databases
    return same_model and wanted.within(spec).databases == stable.within(spec).databases


def _roll_back_to(
    state: State,
    request: str | None,
    wanted: str | None,
    stored: Mapping[str, Revision],
    now_s: float,
) -> State:
    target = pending(request, state.handled.rollback_to)
    if target is None:
        return state
    state = state.handling(rollback_to=request)
    ending = state.ending_of(target)
    passed = target in (KERNEL, state.stable) or (ending and ending.outcome is Outcome.PROMOTED)
    if not passed or target not in stored:
        message = f"rollbackTo names {target}, which is not a promoted revision in status.history"
        return state.noting("RollbackRefused", message, warning=True)

    why = f"rollbackTo named {target}"
    # The spec still asks for its revision. Only a mark in the history keeps it from coming back.
    unwanted = wanted or state.stable
    state = replace(state, stable=target, progress=None, analysis=None)
    if unwanted not in (KERNEL, target):
        state = state.rolled_back(unwanted, why, now_s)
    return state.noting("Restored", f"{target} is stable: {why}")


def _retry(state: State, request: str | None) -> State:
    target = pending(request, state.handled.retry)
    if target is None:
        return state
    state = state.handling(retry=request)
    if target != state.candidate or not state.failure:
        return state
    history = tuple(entry for entry in state.history if entry.revision != target)
    state = replace(state, history=history, analysis=None)
    return state.noting("Retrying", f"retry named {target}")


def _expire_promote(state: State, request: str | None) -> State:
    """An approval that came too late must not pass a pause in some later rollout."""
    target = pending(request, state.handled.promote)
    late = target is not None and (target != state.candidate or state.failure)
    return state.handling(promote=request) if late else state
