"""Which policies admit which namespaces, and how far their teams may go."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Self

from dbsched_api.database import DatabaseSpec, Mode
from dbsched_api.policy import SchedulingPolicy
from dbsched_api.revision import KERNEL
from dbsched_api.rollout import DEFAULT_NODES, Canary, Rollout, Steering, Step, parse_request
from dbsched_api.schedule_status import Problem
from dbsched_api.teams import Teams


@dataclass(frozen=True, slots=True)
class Terms:
    """What a policy offers to teams. No other edit of it concerns them."""

    policy: str
    bounds: Teams
    steps: Rollout
    mode: Mode
    restriction: Problem | None
    """Why `mode` is not Enforce."""

    @classmethod
    def of(cls, policy: SchedulingPolicy, restriction: Problem | None) -> Self | None:
        spec, name = policy.spec, policy.metadata.name
        if spec.teams is None:
            return None
        taken_back, _ = parse_request(spec.rollout.rollback_to or "")
        if spec.mode is not Mode.ENFORCE:
            restriction = Problem(reason="PolicyMode", message=f"policy {name} is in {spec.mode}")
        elif taken_back == KERNEL and not policy.status.stable_revision:
            message = f"policy {name} has rollbackTo: kernel, so nothing is enforced on its nodes"
            restriction = Problem(reason="PolicyMode", message=message)
        steps = Rollout(
            steps=tuple(map(_for_any_team, spec.rollout.effective_steps)),
            # A PromQL check cannot tell which of the teams on a node has moved it.
            analysis=spec.rollout.analysis.model_copy(update={"prometheus": ()}),
        )
        mode = spec.mode.capped(Mode.SHADOW if restriction else None)
        return cls(name, spec.teams, steps, mode, restriction)

    def rollout(self, steering: Steering) -> Rollout:
        return self.steps.model_copy(update=dict(steering))

    def excess(self, claim: DatabaseSpec) -> str | None:
        excess = self.bounds.excess(claim)
        return excess and f"{excess} of policy {self.policy}"


class Admission:
    def __init__(
        self,
        policies: Iterable[SchedulingPolicy],
        namespaces: Mapping[str, Mapping[str, str]],
        restriction: Problem | None,
        last: "Admission | None" = None,
    ) -> None:
        """`namespaces` has the labels of each. Terms that `last` had too stay the same objects,
        which are quick to compare."""
        ranked = sorted(policies, key=lambda policy: policy.precedence)
        offers = (Terms.of(policy, restriction) for policy in ranked)
        known = last.terms if last else {}
        self.terms: dict[str, Terms] = {
            terms.policy: known[terms.policy] if known.get(terms.policy) == terms else terms
            for terms in offers
            if terms
        }
        self._namespaces = namespaces
        self._admitting: dict[str, dict[str, Terms]] = {}

    def admitting(self, namespace: str) -> Mapping[str, Terms]:
        """By policy, in the order of their precedence."""
        if namespace not in self._admitting:
            labels = self._namespaces.get(namespace)
            self._admitting[namespace] = {
                name: terms
                for name, terms in self.terms.items()
                if labels is not None and terms.bounds.namespace_selector.matches(labels)
            }
        return self._admitting[namespace]


def _for_any_team(step: Step) -> Step:
    """The nodes and entries that a canary names are those of the policy's own databases."""
    if step.canary is None:
        return step
    return Step(
        canary=Canary(nodes=step.canary.nodes or DEFAULT_NODES, duration=step.canary.duration)
    )
