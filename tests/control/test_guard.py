"""The promises hold on any node, whatever a model answers."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dbsched_api.classes import CLASSES
from dbsched_control.allocation import Allocation, ByThread
from dbsched_control.controller import Controller
from dbsched_control.model.answer import GROUP_ACTIONS, MOVES, Answer
from dbsched_control.ordering import STATEMENT_FEATURES, Ranking
from dbsched_control.plan import Fallback, Override, Plan, PriorityLevel
from dbsched_control.policies.guard import PATIENCE_S, SET_ASIDE_FOR_S
from dbsched_control.policies.hdrl import Hdrl
from dbsched_control.policies.rules import Rules
from dbsched_control.signals.floors import MAX_FLOORS
from dbsched_control.snapshot import Activity, DemotionLimit, Latency, QosClass, Visibility
from tests.control.builders import (
    BACKGROUND,
    OLAP,
    OLTP,
    VECTOR,
    Task,
    Workload,
    busy,
    snapshot,
    steady,
    strained_database,
)

seeds = st.integers(0, 2**32 - 1)


def shapes(observation):
    return (len(observation.groups), len(GROUP_ACTIONS)), len(observation.nodes)


class Wild:
    """A model that answers anything at all."""

    def __init__(self, rng):
        self.rng = rng

    def act(self, observation):
        rng = self.rng
        for features in (observation.state, observation.groups, observation.nodes):
            assert (np.abs(features) <= 4).all()
        arrays = [rng.normal(0, rng.choice([0.5, 1e9]), n).astype("f") for n in shapes(observation)]
        if rng.random() < 0.1:
            arrays[rng.integers(2)][:1] = rng.choice([np.nan, np.inf, -np.inf])
        if rng.random() < 0.05:
            arrays[rng.integers(2)] = np.zeros(99, np.float32)
        return Answer(int(rng.integers(-1, len(MOVES) + 1)), *arrays, rng.random() < 0.05)


class Reckless:
    """A policy that asks for anything at all."""

    def __init__(self, rng):
        self.rng = rng

    def allocate(self, signals):
        rng, state = self.rng, signals.snapshot
        return Allocation(
            budgets=(rng.exponential(size=4) ** 6 * np.sign(signals.stats.entitlements)).tolist(),
            shares=(rng.exponential(size=len(signals.stats.groups)) ** 6).tolist(),
            caps={pod.uid: 1e3 for pod in state.pods},
            rankings={
                row: Ranking(rng.normal(size=len(STATEMENT_FEATURES)), int(rng.integers(-20, 20)))
                for row in range(len(signals.stats.groups))
            },
            lifts=ByThread(state.tasks.tid, rng.integers(-20, 20, len(state.tasks))),
        )


class Constant:
    def __init__(self, move=0, value=0.0, uncertain=False):
        self.move, self.value, self.uncertain = move, value, uncertain
        self.due = []

    def act(self, observation):
        self.due.append(observation.meta_due)
        arrays = [np.full(shape, self.value, np.float32) for shape in shapes(observation)]
        return Answer(self.move, *arrays, self.uncertain)


def pick(rng, options):
    options = list(options)
    return options[rng.integers(len(options))]


def random_node(rng):
    """Yields the snapshots of one node, whose load, locks and pods all keep changing."""
    pods = [
        Workload(
            f"pod{index}",
            pick(rng, CLASSES),
            [],
            weight=pick(rng, [2, 8, 102, 1024, 16384, 262144]),
            qos_class=pick(rng, QosClass),
            container={
                "limit_cores": pick(rng, [None, 0.5, 1.5, 4.0]),
                "ceiling_cores": pick(rng, [None, None, 3.0]),
            },
        )
        for index in range(rng.integers(1, 6))
    ]
    for second in range(8):
        workloads = []
        for index, shape in enumerate(pods):
            tids = [100 * index + offset for offset in range(1, rng.integers(1, 7))]
            tasks = [
                Task(
                    tid,
                    pick(rng, [shape.work_class, *CLASSES]),
                    pick(rng, [0.0, 0.01, 0.4, 1.0]),
                    pick(rng, [0.0, 0.5, 1.0, np.nan]),
                    pick(rng, DemotionLimit),
                    pick(rng, [*[Activity.ACTIVE] * 20, *Activity]),
                    blocked_by=(pick(rng, tids),) if rng.random() < 0.3 else (),
                    leader=pick(rng, tids) if rng.random() < 0.1 else None,
                    parent=tids[0],
                )
                for tid in tids
            ]
            flags = (
                "synchronous_replica",
                "runs_failover_agent",
                "terminating",
                "hands_off",
                "weight_is_request",
            )
            pod = {flag: rng.random() < 0.1 for flag in flags}
            pod |= {
                "slo_s": dict.fromkeys(CLASSES, 0.05) if rng.random() < 0.7 else {},
                "visibility": pick(rng, [*Visibility, Visibility.LOCKS]),
                "floor": pick(rng, [0, 0.05, 0.4]),
            }
            container = shape.container | {"throttled_share": pick(rng, [0.0, 0.0, 0.8])}
            p99 = pick(rng, [None, 0.1, 0.9, 50])
            workloads.append(
                replace(shape, tasks=tasks, pod=pod, container=container, p99_over_slo=p99)
            )
        present = [workload for workload in workloads if rng.random() < 0.95]
        yield snapshot(*present, time_s=second, cores=8)


def check_weights(state, plan):
    for qos_class in QosClass:
        pods = [pod for pod in state.pods if pod.qos_class is qos_class]
        weights = [plan.weights.get(pod.uid, (pod.baseline_weight,))[0] for pod in pods]
        assert sum(weights) <= sum(pod.baseline_weight for pod in pods)
        for pod, weight in zip(pods, weights, strict=True):
            assert weight == int(weight)
            assert 2 <= weight <= 262144
            if pod.work_class is OLTP or pod.synchronous_replica or pod.runs_failover_agent:
                assert weight >= pod.baseline_weight
            if pod.weight_is_request:
                assert weight <= pod.baseline_weight
            if pod.terminating or pod.hands_off:
                assert weight == pod.baseline_weight


def check_quotas(state, plan):
    for container in state.containers:
        if container.id in plan.quotas:
            cores, pod = plan.quotas[container.id].value, state.pods[container.pod]
            limit = container.limit_cores or state.cores
            assert 0.05 <= cores <= max(limit, container.ceiling_cores or 0)
            assert not pod.terminating
            assert not pod.hands_off
            assert cores > limit or not (
                pod.work_class is OLTP or pod.synchronous_replica or pod.runs_failover_agent
            )


def check_threads(state, plan):
    tasks = state.tasks
    levels = [plan.threads.get(tid, (PriorityLevel.NORMAL,))[0] for tid in tasks.tid.tolist()]
    for row, tid in enumerate(tasks.tid.tolist()):
        pod = state.pods[state.containers[tasks.container[row]].pod]
        out_of_bounds = pod.visibility is Visibility.BLIND or pod.terminating or pod.hands_off
        if (
            out_of_bounds
            or tasks.demotion_limit[row] == DemotionLimit.FIXED
            or tasks.rank[row] == OLTP.rank
        ):
            assert tid not in plan.threads
        if tasks.demotion_limit[row] == DemotionLimit.WRITER:
            assert levels[row] >= PriorityLevel.NICE_10
        if pod.visibility is not Visibility.LOCKS:
            assert levels[row] > PriorityLevel.IDLE
    for waiter, blocker in state.blocks.tolist():
        assert levels[blocker] >= min(levels[waiter], PriorityLevel.NORMAL)


def check_budgets(state, decision):
    if decision.classes:
        assert sum(each.budget for each in decision.classes.values()) == pytest.approx(1)
    total = sum(pod.baseline_weight for pod in state.pods)
    managed_cores = sum(container.usage_cores for container in state.containers)
    # Floors are scaled down when they add up to too much.
    scale = MAX_FLOORS / max(MAX_FLOORS, len(CLASSES) * sum(pod.floor for pod in state.pods))
    tasks, pod_of = state.tasks, np.array([container.pod for container in state.containers], int)
    for index, pod in enumerate(state.pods):
        own = (pod_of[tasks.container] == index) & (tasks.rank == pod.work_class.rank)
        wanted = np.nansum(tasks.wait_cores[own]) / max(managed_cores, 1)
        least = min(scale * min(pod.floor, wanted), pod.baseline_weight / total / len(CLASSES))
        assert decision.classes[pod.work_class].budget >= least - 1e-9


@pytest.mark.parametrize("new_policy", [lambda rng: Hdrl(Wild(rng)), Reckless])
@settings(max_examples=120)
@given(seeds)
def test_no_model_and_no_policy_breaks_a_promise(new_policy, seed):
    rng, controller = np.random.default_rng(seed), Controller()
    policy = new_policy(rng)
    for state in random_node(rng):
        decision = controller.tick(state, policy)
        for check in (check_weights, check_quotas, check_threads):
            check(state, decision.plan)
        check_budgets(state, decision)


CONTENDED = snapshot(strained_database(), busy("reports", OLAP, 2), busy("etl", BACKGROUND, 3))


def move(**gains):
    wanted = [gains.get(work_class, 1) for work_class in CLASSES]
    return int(np.abs(MOVES - wanted).sum(axis=1).argmin())


@pytest.mark.parametrize(
    ("model", "fallback"),
    [
        (Constant(move(oltp=0.4), np.nan), Fallback.INVALID),
        (Constant(move(oltp=0.4), uncertain=True), Fallback.UNCERTAIN),
    ],
)
def test_a_fallback_decides_by_rules_and_ends_by_itself(model, fallback):
    controller = Controller()
    decision = steady(controller, CONTENDED, 10, Hdrl(model))
    assert decision.fallback is fallback
    assert decision.plan == steady(Controller(), CONTENDED, 10).plan
    assert steady(controller, CONTENDED, 1, Hdrl(Constant()), start_s=10).fallback is None


def test_a_late_model_is_reported_and_rules_decide():
    controller = Controller()
    signals = controller.sense(CONTENDED)
    decision = controller.decide(
        signals, replace(Rules().allocate(signals), fallback=Fallback.LATE)
    )
    assert decision == replace(Controller().tick(CONTENDED), fallback=Fallback.LATE)


def test_the_model_gives_the_budgets_whatever_rules_would():
    classes = steady(Controller(), CONTENDED, 10, Hdrl(Constant(move(oltp=0.4)))).classes
    assert classes[OLTP].budget == pytest.approx(0.4 / 2.4)


BREACHED = snapshot(strained_database(p99_over_slo=2), busy("reports", OLAP, 2))
OVERLOADED = snapshot(
    *(Workload(str(each), each, [Task(each.rank, each, 1.95, 6.0)]) for each in (OLTP, VECTOR))
)


def fallbacks(state, model, seconds=40):
    controller, policy = Controller(), Hdrl(model)
    return [steady(controller, state, 1, policy, start_s=at).fallback for at in range(seconds)]


@pytest.mark.parametrize(
    ("state", "gains", "fallback"),
    [(BREACHED, {"oltp": 0.4}, Fallback.BOOST), (OVERLOADED, {"oltp": 15}, Fallback.OVERLOAD)],
)
def test_a_model_that_withholds_cpu_from_work_in_trouble_is_set_aside_for_a_while(
    state, gains, fallback
):
    patience, aside = round(PATIENCE_S), round(SET_ASIDE_FOR_S)
    expected = [None] * patience + [fallback] * aside + [None] * patience
    assert fallbacks(state, Constant(move(**gains))) == expected


def test_the_fallback_for_overload_shares_the_node_equally():
    decision = steady(Controller(), OVERLOADED, 15, Hdrl(Constant(move(oltp=15))))
    assert decision.pod_shares == pytest.approx({"oltp": 0.5, "vector": 0.5})


@pytest.mark.parametrize(("state", "gains"), [(BREACHED, {"oltp": 6}), (OVERLOADED, {})])
def test_trouble_alone_does_not_set_a_model_aside(state, gains):
    assert not any(fallbacks(state, Constant(move(**gains))))


@pytest.mark.parametrize(("lift", "set_aside"), [(0.4, False), (1.0, True)])
def test_a_model_that_lifts_reports_far_beside_a_breach_is_set_aside(lift, set_aside):
    tasks = [Task(1, OLTP, 0.5, 1.0), Task(2, OLAP, 1.0, 1.0, DemotionLimit.READER)]
    latency = dict.fromkeys((OLTP, OLAP), Latency(2.0, 0.1, 5.0, 0.1, "test", 0.0))
    pod = {"slo_s": {OLTP: 1.0, OLAP: 1.0}, "latency": latency}
    state = snapshot(Workload("db", OLTP, tasks, pod=pod))
    assert (Fallback.BOOST in fallbacks(state, Constant(value=lift))) is set_aside


@pytest.mark.parametrize(("p99_over_slo", "lifted"), [(0.05, False), (0.9, True)])
def test_a_model_lifts_reports_only_when_they_near_their_own_slo(p99_over_slo, lifted):
    tasks = [Task(1, OLTP, 0.5, 1.0), Task(2, OLAP, 1.0, 1.0, DemotionLimit.READER)]
    latency = Latency(10 * p99_over_slo, 0.1, 5.0, 0.0, "test", 0.0)
    pod = {"slo_s": {OLAP: 10.0}, "latency": {OLAP: latency}}
    state = snapshot(Workload("db", OLTP, tasks, pod=pod))
    level = steady(Controller(), state, 5, Hdrl(Constant(value=0.5))).plan.threads[2].level
    assert (level > PriorityLevel.IDLE) is lifted


def test_a_model_cannot_demote_a_class_in_breach():
    tasks = [Task(1, OLTP, 0.5), Task(2, VECTOR, 1.0, 1.0, DemotionLimit.READER)]
    pod = {"slo_s": {VECTOR: 0.1}, "latency": {VECTOR: Latency(0.3, 0.1, 50.0, 0.5, "test", 0.0)}}
    state = snapshot(Workload("db", OLTP, tasks, pod=pod))
    assert not steady(Controller(), state, 5, Hdrl(Constant(value=-1))).plan.threads


def test_the_guard_says_when_it_changed_an_answer():
    assert not steady(Controller(), CONTENDED, 10, Hdrl(Constant())).overrides
    decision = steady(Controller(), CONTENDED, 10, Hdrl(Constant(move(oltp=40), value=7)))
    assert decision.overrides == {Override.BOUNDS}

    class Greedy:
        def allocate(self, signals):
            return replace(Rules().allocate(signals), budgets=[1.0, 0.0, 1e-6, 1e-6])

    decision = steady(Controller(), CONTENDED, 10, Greedy())
    assert decision.overrides == {Override.FLOOR}
    assert decision.classes[BACKGROUND].budget == pytest.approx(0.05)


def test_the_meta_controller_runs_every_ten_seconds_and_at_once_on_a_breach():
    controller, model = Controller(), Constant()
    policy = Hdrl(model)
    steady(controller, CONTENDED, 14, policy)
    steady(controller, snapshot(strained_database(p99_over_slo=2)), 3, policy, start_s=14)
    assert [second for second, due in enumerate(model.due) if due] == [0, 10, 14]


def test_a_model_changes_nothing_on_a_node_where_nothing_has_waited_for_a_minute():
    calm = snapshot(
        Workload("db", OLTP, [Task(1, OLTP, 0.5)]), Workload("reports", OLAP, [Task(2, OLAP, 1.0)])
    )
    controller, eager = Controller(), Hdrl(Constant(move(oltp=6)))
    assert steady(controller, calm, 5, eager).plan == Plan()
    assert steady(controller, CONTENDED, 1, eager, start_s=5).plan != Plan()
    assert steady(controller, calm, 150, eager, start_s=6).plan == Plan()
