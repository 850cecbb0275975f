"""Shared pools, slow statements and short slices, under the agent's own control code."""

import heapq

import numpy as np
import pytest

from dbsched_api.classes import WorkClass
from dbsched_control.constraints.priorities import KINDS
from dbsched_control.plan import (
    Plan,
    PriorityLevel,
    Reason,
    StandingOrder,
    ThreadSetting,
    Work,
)
from dbsched_control.policies.rules import Rules
from dbsched_control.shapes import EARLY_S
from dbsched_control.signals.attribution import attribute
from dbsched_control.snapshot import DemotionLimit
from dbsched_training.twin.arrivals import draw_operations
from dbsched_training.twin.families import demo
from dbsched_training.twin.run import run, ticks
from dbsched_training.twin.simulator import Simulator
from tests.twin.builders import IDEAL, busy, held, node, pod, snapshots, work

pytestmark = pytest.mark.slow
OLTP, OLAP, BACKGROUND = WorkClass.OLTP, WorkClass.OLAP, WorkClass.BACKGROUND
SLO_S = 0.02
LINUX = {"slice_s": 0.0014}
IDLE = ThreadSetting(PriorityLevel.IDLE, None, Reason.YIELD)
SLOW_READER = Work(OLAP.rank, DemotionLimit.READER, True)


def shared(*workloads, sessions_per_core=16, **fields):
    members = [each | {"pool": "app"} for each in workloads]
    basics = {"work_class": "oltp", "slo_s": {"oltp": SLO_S}, "pools": {"app": sessions_per_core}}
    return pod("db", *members, **(basics | fields))


def transactions(**fields):
    return work("oltp", 0.16, 0.0008, spread=0.2, writes=True) | fields


def yielding(snapshot):
    return Plan(standing={"db": StandingOrder({SLOW_READER: IDLE})})


def under_rules(scenario):
    simulator = Simulator(scenario)
    return [simulator.snapshot for _ in ticks(simulator, Rules())], simulator.outcomes()


def test_a_shared_pool_is_one_first_come_queue():
    loads = work("oltp", 0.3, 0.004, 999, spread=0.5), work("olap", 0.5, 0.1, 999, spread=0.5)
    scenario = node(shared(*loads, sessions_per_core=1), cores=4, warm_up_s=0)
    arrivals = sorted(
        (arrival_s, cpu_s, work_class)
        for table, work_class in zip(draw_operations(scenario), (OLTP, OLAP), strict=True)
        for arrival_s, cpu_s in table[:-1][["arrival_s", "cpu_s"]].tolist()
    )
    free_s, latency_s = [0.0] * 4, {OLTP: [], OLAP: []}
    for arrival_s, cpu_s, work_class in arrivals:
        end_s = max(arrival_s, free_s[0]) + cpu_s
        heapq.heapreplace(free_s, end_s)
        latency_s[work_class].append(min(end_s, scenario.duration_s) - arrival_s)
    for work_class, served in held(scenario).classes.items():
        expected = np.quantile(latency_s[work_class], (0.5, 0.99))
        assert [served.p50_s, served.p99_s] == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(("clients", "sessions"), [(6, 2), (1, 4)])
def test_clients_with_no_pause_queue_for_sessions_and_use_no_more_than_one_each(clients, sessions):
    db = shared(busy("olap", clients / 4), sessions_per_core=sessions / 4)
    served, at_once = held(node(db, cores=4)).classes[OLAP], min(clients, sessions)
    assert served.usage_cores == pytest.approx(at_once, rel=0.01)
    assert served.p50_s == pytest.approx(0.1 * clients / at_once, rel=0.01)


def test_the_demos_reports_yield_and_are_reports_in_either_arm():
    kernel, rules = (run(demo("pool"), each).classes for each in ("kernel", "rules"))
    assert rules[OLTP].operations_per_s == pytest.approx(400, rel=0.03)
    assert rules[OLTP].p50_s < 0.3 * kernel[OLTP].p50_s
    assert rules[OLTP].p99_s < 0.7 * kernel[OLTP].p99_s
    assert rules[OLAP].operations_per_s > 0.95 * kernel[OLAP].operations_per_s


@pytest.mark.parametrize(
    ("fields", "statements"), [({"slow_statements": "Ignore"}, True), ({}, False)]
)
def test_nothing_yields_if_the_entry_says_so_or_there_is_no_sensor(fields, statements):
    db = shared(transactions(), busy("olap", 6), **fields)
    scenario = node(db, cores=2, kernel=LINUX, senses={"statements": statements})
    seen, outcomes = under_rules(scenario)
    assert all(each.pods[0].statements is None for each in seen)
    assert {rank for each in seen for rank in each.tasks.rank} == {OLTP.rank}
    assert outcomes.classes[OLTP].p50_s == pytest.approx(held(scenario).classes[OLTP].p50_s, 0.1)
    assert (seen[-1].pods[0].latency[OLTP].source == "sensor") is statements


def test_a_session_yields_for_a_report_and_is_back_for_its_next_transaction():
    """Beside a busy thread, a session gets half of the CPU, or a tenth when it yields."""
    report, short = work("olap", 0.03, 0.06, 1, regular=True), work("oltp", None, 0.005, 1)
    db = shared(report, short, sessions_per_core=1)
    db["workloads"] = [*db["workloads"], busy("vector")]
    order = StandingOrder({SLOW_READER: IDLE._replace(level=PriorityLevel.NICE_10)})
    served = held(node(db), lambda _: Plan(standing={"db": order})).classes
    assert served[OLAP].p50_s == pytest.approx(0.06 * (1024 + 110) / 110, rel=0.1)
    assert served[OLTP].p50_s == pytest.approx(2 * 0.005, rel=0.1)


def test_a_thread_that_inherits_is_left_as_the_plan_has_it():
    db = shared(busy("olap"), sessions_per_core=1)
    db["workloads"] = [*db["workloads"], busy("vector")]

    def plan(snapshot):
        return Plan(
            standing={"db": StandingOrder({SLOW_READER: IDLE}, snapshot.tasks.tid.tolist())}
        )

    assert held(node(db), yielding).classes[OLAP].usage_cores < 0.02
    assert held(node(db), plan).classes[OLAP].usage_cores == pytest.approx(0.5, rel=0.02)


@pytest.mark.parametrize("tick_s", [0, 0.004])
def test_a_new_shape_turns_at_its_slo_and_a_slow_one_early(tick_s):
    """Once it is idle beside a busy thread, a statement's CPU time all but stands still."""

    def first_slow(after_ticks):
        db = shared(work("olap", 0.03, 0.06, 1, regular=True), sessions_per_core=1)
        db["workloads"] = [*db["workloads"], busy("vector")]
        simulator = Simulator(node(db, kernel=IDEAL | {"tick_s": tick_s}))
        while simulator.time_s < after_ticks:
            simulator.tick()
        simulator.apply(yielding(None))
        simulator.tick()
        while not simulator.snapshot.pods[0].statements.running:
            simulator.tick()
        [statement] = simulator.snapshot.pods[0].statements.running.values()
        return statement

    new, known = first_slow(0), first_slow(20)
    slack_s = 2 * tick_s + 0.004
    assert SLO_S < new.cpu_s < SLO_S + slack_s
    assert np.isnan(new.expected_s)
    assert EARLY_S < known.cpu_s < EARLY_S + slack_s
    assert known.expected_s == pytest.approx(0.06, rel=0.01)


@pytest.mark.parametrize(
    ("fields", "limit"),
    [
        ({}, DemotionLimit.READER),
        ({"writes": True}, DemotionLimit.WRITER),
        ({"lock_share": 1}, DemotionLimit.WRITER),
    ],
)
def test_a_slow_statement_and_its_workers_are_olap_and_may_have_written(fields, limit):
    report = work("olap", None, 30.0, 1, workers=2, **fields)
    *_, last = snapshots(node(shared(report, sessions_per_core=1), duration_s=3))
    assert last.tasks.rank[1:].tolist() == [OLAP.rank] * 3
    assert last.tasks.demotion_limit[1:].tolist() == [limit] * 3
    assert last.pods[0].statements.running[last.tasks.tid[1]].cpu_s == pytest.approx(3)


def test_workers_yield_with_their_leader():
    def p50_s(workers):
        db = shared(transactions(lock_share=0.3), busy("olap", 3, workers=workers), hot_rows=5)
        return run(node(db, cores=2, kernel=LINUX), "rules").classes[OLTP].p50_s

    assert p50_s(3) < 1.15 * p50_s(0)


def test_a_new_plan_between_ticks_leaves_threads_that_it_cannot_know_yielding():
    """Each report has a new session and a new worker, which the last tick did not see."""

    def reports_cores(reacts):
        report = work("olap", None, 0.05, 1, workers=1, session_operations=1)
        db = shared(report, sessions_per_core=1)
        waits = work("background", None, 0.003, 3, lock_share=1)
        db["workloads"] = [*db["workloads"], busy("vector"), waits]
        simulator = Simulator(node(db))
        simulator.tick()
        while not simulator.finished:
            simulator.apply(plan(simulator.snapshot))
            simulator.tick(plan if reacts else None)
        return simulator.outcomes().classes[OLAP].usage_cores

    def plan(snapshot):
        setting = IDLE._replace(level=PriorityLevel.NICE_10)
        tids = snapshot.tasks.tid[snapshot.tasks.rank >= OLAP.rank].tolist()
        standing = {"db": StandingOrder({w: setting for w in KINDS if w.rank >= OLAP.rank})}
        return Plan(threads=dict.fromkeys(tids, setting), standing=standing)

    assert reports_cores(True) == pytest.approx(reports_cores(False), rel=0.05)


def test_a_rule_that_names_a_class_wins():
    db = pod("db", transactions(), busy("vector"), slo_s={"oltp": SLO_S})
    assert not any(each.pods[0].statements.running for each in snapshots(node(db)))


@pytest.mark.parametrize("workers", [0, 2])
def test_the_agent_charges_and_times_each_operation_in_its_true_class(workers):
    db = shared(transactions(), work("olap", 0.4, 0.15, workers=workers))
    seen, outcomes = under_rules(node(db, cores=2, kernel=LINUX, duration_s=60))
    used = np.mean([attribute(each).usage_cores[0] for each in seen[2:]], axis=0)
    for work_class, served in outcomes.classes.items():
        figures = [each.pods[0].latency[work_class] for each in seen[2:]]
        assert used[work_class.rank] == pytest.approx(served.usage_cores, rel=0.05)
        rate = np.mean([each.operations_per_s for each in figures])
        assert rate == pytest.approx(served.operations_per_s, rel=0.1)
    brief_per_s = np.mean([each.pods[0].statements.brief_per_s for each in seen[2:]])
    assert brief_per_s == pytest.approx(outcomes.classes[OLTP].operations_per_s, rel=0.01)


def test_latency_is_measured_and_not_sampled():
    scenario = node(pod("db", work(cpu_s=0.0002, spread=0.8), slo_s={"oltp": 0.001}), duration_s=4)
    seen, served = list(snapshots(scenario))[-1].pods[0].latency[OLTP], held(scenario).classes[OLTP]
    assert seen.p99_s == pytest.approx(served.p99_s, rel=0.03)
    assert seen.violation_rate == pytest.approx(served.violation_rate, rel=0.02)


def test_a_shape_that_has_turned_bad_yields_but_still_counts_against_its_slo():
    bad_plan = {"kind": "shift", "peak": 40, "period_s": 30, "phase": 0.5, "duty": 0.5}
    regressed = work("oltp", 0.01, 0.001, pattern=bad_plan | {"scales": "cost"})
    seen, outcomes = under_rules(node(shared(regressed)))
    assert any(each.pods[0].statements.running for each in seen[20:])
    latency = seen[-1].pods[0].latency
    assert (latency.keys(), latency[OLTP].violation_rate) == ({OLTP}, 1)
    assert sum(attribute(each).usage_cores[0, OLAP.rank] for each in seen) < 1e-4
    assert outcomes.classes[OLTP].violation_rate == pytest.approx(15 / 28, abs=0.1)


def test_a_lock_holder_inherits_within_milliseconds_and_not_at_the_next_poll():
    def noticed_after_s(statements):
        holder = work("olap", 0.001, 0.008, 1, regular=True, lock_share=1)
        rival = work("oltp", None, 0.001, 1)
        db = pod("db", work("vector", 0.02, 0.0001, lock_share=1), holder, rival)
        db |= {"work_class": "oltp"}
        scenario = node(db, duration_s=200, senses={"statements": statements})
        simulator, waits_s = Simulator(scenario), []
        simulator.tick()
        tasks = simulator.snapshot.tasks
        demoted = Plan(threads=dict.fromkeys(tasks.tid[tasks.rank == OLAP.rank].tolist(), IDLE))

        def react(snapshot):
            waits_s.extend(sorted(snapshot.tasks.statement_s[snapshot.blocks[:, 0]])[-1:])
            return Plan() if len(snapshot.blocks) else demoted

        while not simulator.finished:
            simulator.apply(demoted)
            simulator.tick(react)
        return np.median(waits_s)

    assert noticed_after_s(True) == pytest.approx(0.004, abs=0.001)
    assert noticed_after_s(False) > 0.02


def test_short_slices_cut_the_tail_beside_busy_pods_and_cost_them_nothing():
    scenario = demo("neighbours")
    older = scenario.model_copy(
        update={"kernel": scenario.kernel.model_copy(update={"short_slices": False})}
    )
    alone = scenario.model_copy(update={"pods": scenario.pods[:1]})
    short, long, quiet = (run(each, "rules").classes for each in (scenario, older, alone))
    assert quiet[OLTP].p99_s < short[OLTP].p99_s < 0.75 * long[OLTP].p99_s
    assert short[BACKGROUND].usage_cores == pytest.approx(long[BACKGROUND].usage_cores, rel=0.01)


@pytest.mark.parametrize("rival_in", ["its container", "another pod", "another QoS class"])
def test_a_short_slice_preempts_a_long_one(rival_in):
    light, rival = work("oltp", 0.002, 0.0002), busy()
    tier = "Guaranteed" if rival_in == "another QoS class" else "Burstable"
    pods = [pod("db", light), pod("job", rival, tier=tier)]
    pods = [pod("db", light, rival)] if rival_in == "its container" else pods
    scenario = node(*pods, kernel=IDEAL | {"slice_s": 0.01})

    def short(snapshot):
        tids = snapshot.tasks.tid[snapshot.tasks.rank == OLTP.rank].tolist()
        setting = ThreadSetting(PriorityLevel.NORMAL, None, Reason.WAKE_UP, short_slice=True)
        return Plan(threads=dict.fromkeys(tids, setting))

    assert held(scenario).classes[OLTP].p99_s > 0.005
    assert held(scenario, short).classes[OLTP].p99_s < 0.001


@pytest.mark.parametrize("reports", [work("olap", 0.4, 0.1), busy("olap", 1), busy("olap", 6)])
def test_a_pool_of_four_comes_to_no_harm(reports):
    db = shared(transactions(), reports, sessions_per_core=2)
    scenario = node(db, cores=2, kernel=LINUX, duration_s=120)
    kernel, rules = (run(scenario, each).classes for each in ("kernel", "rules"))
    # A report that yields holds its session a little longer, so all four are taken more often.
    assert rules[OLTP].violation_rate <= kernel[OLTP].violation_rate + 0.015
    assert rules[OLTP].p99_s < 1.02 * kernel[OLTP].p99_s
    for work_class, served in kernel.items():
        assert rules[work_class].operations_per_s > 0.95 * served.operations_per_s


def test_a_copy_keeps_its_own_shapes_and_settings():
    reports = work("olap", 0.5, 0.05, shapes=40, shape_spread=1)
    scenario = node(shared(transactions(), reports), kernel=LINUX, duration_s=12)
    original = Simulator(scenario)
    original.tick()
    original.apply(yielding(None))
    original.tick()
    for simulator in (original.copy(), original):
        while not simulator.finished:
            simulator.tick()
        assert simulator.outcomes() == held(scenario, yielding)
