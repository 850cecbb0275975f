"""All that one pass decides about one policy. No I/O, and no clock."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from dbsched_api.database import Mode
from dbsched_api.policy import PolicySpec, SchedulingPolicy
from dbsched_api.policy_status import PolicyStatus
from dbsched_api.revision import KERNEL, Revision, resolve
from dbsched_api.schedule_status import Problem
from dbsched_operator import schedules, status
from dbsched_operator.analysis import QueryResult
from dbsched_operator.fleet import Fleet
from dbsched_operator.rollout.diff import Diff
from dbsched_operator.rollout.requests import keep_exclusions, keep_failure, settle
from dbsched_operator.rollout.state import Event, State
from dbsched_operator.rollout.steps import Transition, advance
from dbsched_operator.summary import summarise


@dataclass(frozen=True, slots=True)
class Inputs:
    policy: SchedulingPolicy
    fleet: Fleet
    stored: Mapping[str, Revision] = field(default_factory=dict)
    model_digest: str | None = None
    refusal: Problem | None = None
    """Why the spec's model cannot be had, or a team's claim is refused. It makes no candidate."""
    restriction: Problem | None = None
    """Why this installation may not enforce anything."""
    promql: Mapping[str, QueryResult] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Plan:
    status: PolicyStatus
    events: tuple[Event, ...]
    orders: Mapping[str, schedules.Order]
    revisions: Mapping[str, Revision]
    """Those that have to be on record before the status names them."""


def plan(inputs: Inputs) -> Plan:
    policy, obstacle = _restricted(inputs)
    spec, fleet = policy.spec, inputs.fleet
    wanted = None if inputs.refusal else Revision.of(spec, inputs.model_digest)
    stored = {KERNEL: Revision(), **inputs.stored, **({wanted.name: wanted} if wanted else {})}

    state = State.of(policy.status)
    if wanted and policy.status.observed_generation == policy.metadata.generation:
        state = keep_failure(state, wanted, stored, bool(spec.model.builtin), fleet.now_s)
    state = settle(state, spec, wanted, stored, fleet.now_s)
    transition = Transition(state)
    if wanted and state.candidate and spec.mode is Mode.ENFORCE and not state.failure:
        stable = stored[state.stable].within(spec)
        diff = Diff.of(stable, wanted.within(spec), fleet, inputs.promql)
        transition = advance(state, spec.rollout, diff)
    state = transition.state
    last = stored.get(state.exclusions or KERNEL, Revision())
    excluding = stored[state.stable].with_exclusions(spec, last)
    stored[excluding.name] = excluding
    state = replace(state, exclusions=None if excluding.name == state.stable else excluding.name)
    transition = replace(transition, state=state)

    stable = stored[state.stable].within(spec)
    if wanted and _only_watches(spec, wanted):
        stable = resolve(spec, inputs.model_digest)
    orders = schedules.orders(policy, stable, transition.assignment, fleet, not state.progress)
    in_shadow = transition.assignment.policy if transition.assignment else stable
    summary = summarise(spec, fleet, orders, in_shadow.revision)
    new = status.describe(policy, transition, summary, fleet, obstacle)
    named = new.revisions
    return Plan(
        new,
        (*state.events, *status.changes(policy.status, new)),
        orders,
        {name: revision for name, revision in stored.items() if name in named and name != KERNEL},
    )


def retreat(inputs: Inputs) -> Mapping[str, schedules.Order]:
    """Orders for when no plan can be recorded: `mode: Disabled` must work even then."""
    policy, _ = _restricted(inputs)
    state = keep_exclusions(State.of(policy.status), policy.spec, inputs.stored, inputs.fleet.now_s)
    stable = inputs.stored.get(state.stable, Revision())
    return schedules.orders(policy, stable.within(policy.spec), None, inputs.fleet, settled=False)


def _restricted(inputs: Inputs) -> tuple[SchedulingPolicy, Problem | None]:
    policy = inputs.policy
    if not (inputs.restriction and policy.spec.mode is Mode.ENFORCE):
        return policy, inputs.refusal
    spec = policy.spec.model_copy(update={"mode": Mode.SHADOW})
    return policy.model_copy(update={"spec": spec}), inputs.restriction


def _only_watches(spec: PolicySpec, wanted: Revision) -> bool:
    """Then the nodes are given the spec as it stands, since it can do no harm."""
    return spec.mode is not Mode.ENFORCE or not (wanted.databases or spec.teams)
