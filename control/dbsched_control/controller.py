"""One tick of control: snapshot, graph, policy, guard, plan."""

from dataclasses import replace

import numpy as np

from dbsched_api.classes import CLASSES
from dbsched_control import guard, rules
from dbsched_control.caps import Caps
from dbsched_control.containers import Containers
from dbsched_control.graph import Graph, build_graph
from dbsched_control.groups import RANKS, Census, take_census
from dbsched_control.ladder import Ladder, movable
from dbsched_control.locality import Locality
from dbsched_control.memory import carry
from dbsched_control.node_features import NodeFeatures
from dbsched_control.observation import PRIORITY_RANGE, Correction, Model, Observation
from dbsched_control.plan import (
    ClassState,
    Decision,
    Fallback,
    Limit,
    Override,
    Plan,
    Reason,
    Setting,
)
from dbsched_control.pressure import Pressure
from dbsched_control.raises import Raises
from dbsched_control.reach import Reach
from dbsched_control.snapshot import Snapshot
from dbsched_control.state_features import StateFeatures, group_features
from dbsched_control.tuning import Tuning
from dbsched_control.weights import Weights

META_PERIOD_S = 10.0
_WEIGHT_REASONS: dict[Fallback | None, Reason] = {
    Fallback.BOOST: Reason.BOOST,
    Fallback.OVERLOAD: Reason.OVERLOAD,
}
_NO_TASKS = np.empty(0, np.int64)


class Controller:
    """Decides for one node under one revision. It has memory, but no clock and no I/O.

    `tick` is `advance`, then `observe` if there is a model, then `decide`. The stages are public
    so that training can batch the model's step, and the agent can put a deadline on it.
    """

    _census: Census
    _proposal: rules.Proposal

    def __init__(self, tuning: Tuning | None = None) -> None:
        self._tuning = tuning or Tuning()
        self._pressure = Pressure(self._tuning)
        self._caps, self._raises = Caps(self._tuning), Raises()
        self._weights, self._locality, self._reach = Weights(), Locality(), Reach(self._tuning)
        self._containers, self._ladder = Containers(self._tuning), Ladder()
        self._node_features, self._state_features = NodeFeatures(), StateFeatures()
        self._started = False
        self._graph: Graph | None = None
        self._budgets = [0.0] * len(RANKS)
        self._pod_shares: dict[str, float] = {}
        self._move, self._meta_due_s = 0, -np.inf
        self._nudged_tids, self._nudges = _NO_TASKS, _NO_TASKS
        self._plan = Plan()

    @property
    def quiet(self) -> bool:
        """Whether the guard would ignore any correction to the latest snapshot."""
        return self._pressure.quiet

    def tick(self, snapshot: Snapshot, model: Model | None = None) -> Decision:
        """Decide by `model`, or by `rules` alone without one."""
        self.advance(snapshot)
        return self.decide(model.act(self.observe()) if model else None)

    def advance(self, snapshot: Snapshot) -> None:
        """Take in a new snapshot, and work out what `rules` would do."""
        census = self._census = take_census(snapshot, self._census if self._started else None)
        self._started = True
        was_breached = self._pressure.breached
        self._pressure.update(census)
        if self._pressure.breached - was_breached:
            self._meta_due_s = -np.inf
        self._caps.update(census)
        self._raised, self._cpusets = self._raises.assign(census), self._locality.assign(census)
        self._containers.update(census, self._raised, self._cpusets)
        self._proposal = rules.propose(census, self._pressure, self._tuning)
        self._budgets = guard.carried_budgets(self._budgets, census)

    def observe(self) -> Observation:
        """The latest snapshot as a model sees it. Call it at most once for each `advance`."""
        census, proposal, orders = self._census, self._proposal, self._containers.orders
        snapshot = census.snapshot
        graph = self._graph = build_graph(census, self._graph)
        budgets, mask = guard.allowed_moves(proposal, self._budgets, self._pressure.breached)
        return Observation(
            state=self._state_features.build(
                census, self._pressure, self._caps, proposal, self._budgets
            ),
            groups=group_features(
                census, self._tuning, self._caps, proposal, orders, self._pod_shares
            ),
            group_rank=np.array([group.rank for group in census.groups], np.int64),
            nodes=self._node_features.build(census, graph, self._ladder.rungs_of(snapshot.tasks)),
            node_rank=snapshot.tasks.rank[graph.first_task],
            node_group=census.task_group[graph.first_task],
            node_movable=movable(snapshot, orders)[graph.first_task],
            edge_index=graph.edge_index,
            edges=graph.edges,
            candidates=graph.candidates,
            budgets=budgets,
            move_mask=mask,
            move=self._move,
            meta_due=snapshot.time_s >= self._meta_due_s,
        )

    def decide(self, answer: Correction | Fallback | None) -> Decision:
        """Guard an answer to `observe` and make the plan. A `Fallback` says why there is none."""
        census, pressure, snapshot = self._census, self._pressure, self._census.snapshot
        node_rank = _NO_TASKS
        if isinstance(answer, Correction) and self._graph:
            node_rank = snapshot.tasks.rank[self._graph.first_task]
            if snapshot.time_s >= self._meta_due_s:
                # Half a tick short, so that jitter does not stretch the period by a whole one.
                self._meta_due_s = snapshot.time_s + META_PERIOD_S - 0.5
            else:
                answer = replace(answer, move=self._move)
        vetted = guard.vet(answer, pressure, len(census.groups), node_rank)
        correction = vetted.correction
        self._move = correction.move if correction else 0
        self._nudged_tids, self._nudges = _NO_TASKS, _NO_TASKS
        if correction and self._graph:
            priority = correction.priority
            by_node = np.rint(PRIORITY_RANGE * priority * np.abs(priority)).astype(np.int64)
            self._nudged_tids, self._nudges = snapshot.tasks.tid, by_node[self._graph.task_node]

        self._budgets = guard.settle_budgets(
            self._proposal, vetted, self._budgets, pressure.breached
        )
        shares = self._pod_shares = guard.pod_shares(
            census, self._proposal, self._budgets, pressure.floors.least, correction
        )
        reason = _WEIGHT_REASONS.get(vetted.fallback, Reason.SHARE)
        weights = self._weights.assign(snapshot, shares)
        caps = self._caps.assign(census, pressure.floors, shares, correction)
        quotas = {
            container_id: Setting(cores, Reason.SLO_AT_RISK)
            for cap in caps.values()
            for container_id, cores in cap.quotas.items()
        }
        self._plan = Plan(
            weights={uid: Setting(weight, reason) for uid, weight in weights.items()},
            quotas=quotas | self._raised,
            cpusets=self._cpusets,
        )
        plan = self.react(snapshot)
        if self._ladder.has_lent:
            vetted.overrides.add(Override.LENDING)
        limits = dict.fromkeys(self._reach.unreachable(census, pressure), Limit.SHARE_UNREACHABLE)
        limits |= dict.fromkeys(self._containers.limit_bound.keys(), Limit.LIMIT_BOUND)
        return Decision(
            plan=plan,
            classes={
                CLASSES[rank]: ClassState(budget, census.usage_cores[rank], census.wait_cores[rank])
                for rank, budget in enumerate(self._budgets)
                if census.entitlements[rank]
            },
            pod_shares=shares,
            fallback=vetted.fallback,
            overrides=frozenset(vetted.overrides),
            limits={pod.uid: limits[pod.uid] for pod in snapshot.pods if pod.uid in limits},
            caps=caps,
        )

    def react(self, snapshot: Snapshot) -> Plan:
        """The last plan, with threads placed again by fresher classes, waits and lock chains."""
        tids = snapshot.tasks.tid
        nudges = carry(self._nudged_tids, self._nudges, tids, np.zeros(len(tids), np.int64))
        orders, relief = self._containers.orders, self._pressure.floors.relief
        return replace(self._plan, threads=self._ladder.place(snapshot, orders, relief, nudges))
