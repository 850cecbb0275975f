"""Slow statements, their shapes, short slices and the agent's own session."""

import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings

from dbsched_control.allocation import ByThread
from dbsched_control.compile.slices import MAX_THREADS
from dbsched_control.controller import Controller
from dbsched_control.plan import PriorityLevel, Reason, ThreadSetting, Work
from dbsched_control.policies.hdrl import Hdrl
from dbsched_control.policies.rules import Rules
from dbsched_control.shapes import (
    EARLY_S,
    ENOUGH_RUNS,
    MAX_SHAPES,
    RECENT_RUNS,
    Shape,
    Shapes,
    slow_after_s,
)
from dbsched_control.signals.attribution import attribute
from dbsched_control.snapshot import DemotionLimit, Split, Statement, Statements, Visibility
from tests.control.builders import BACKGROUND, OLAP, OLTP, Task, Workload, busy, snapshot, steady
from tests.control.test_guard import (
    Reckless,
    Wild,
    check_quotas,
    check_threads,
    check_weights,
    random_node,
    seeds,
)

FIXED, WRITER, READER = DemotionLimit
SLO_S = 0.02
RUNNING = Statement(OLAP.rank, READER, 0.1, 0.2, math.nan, 1.0)
CALM, WAITING = Task(1, OLTP, 0.4, 0.0), Task(1, OLTP, 0.4, 1.0)
SLOW = 10
SLOW_READER, SLOW_WRITER = Work(OLAP.rank, READER, True), Work(OLAP.rank, WRITER, True)
OWN = Work(OLTP.rank, FIXED, False)
OUT_OF_BOUNDS = [{"hands_off": True}, {"terminating": True}, {"visibility": Visibility.BLIND}]


def shape(*runs_s):
    found = Shape()
    for second, cpu_s in enumerate(runs_s):
        found.add_at(cpu_s, second, SLO_S)
    return found


def slow(tid=SLOW, **changes):
    return replace(Task(tid, OLAP, 0.5, 0.5, READER), **changes)


def pool(*tasks, brief_per_s=400.0, splits=None, pod=None, **options):
    """Each session among the tasks that is olap runs a slow statement."""
    running = {t.tid: RUNNING for t in tasks if t.work_class is OLAP and t.leader is None}
    fields = {"statements": Statements(brief_per_s, running, splits or {}), "short_slices": True}
    return Workload("db", OLTP, list(tasks), pod=fields | (pod or {}), **options)


def planned(*workloads, **options):
    return Controller().tick(snapshot(*workloads, **options)).plan


def sliced(plan):
    return {tid for tid, setting in plan.threads.items() if setting.short_slice}


def with_wakeups(state, *per_s):
    return replace(state, tasks=replace(state.tasks, wakeups_per_s=np.array(per_s, np.float32)))


def test_a_statement_is_slow_once_it_has_used_its_slo():
    assert (slow_after_s(0.05), slow_after_s(None)) == (0.05, 0.02)
    assert [Shape().is_slow(cpu_s, SLO_S) for cpu_s in (EARLY_S, 0.021)] == [False, True]


def test_a_shape_turns_early_only_if_all_its_recent_runs_were_slow():
    assert not shape(*[0.05] * (ENOUGH_RUNS - 1)).is_slow(EARLY_S, SLO_S)
    assert shape(0.1).is_slow(EARLY_S, SLO_S)
    assert shape(*[0.05] * ENOUGH_RUNS).is_slow(EARLY_S, SLO_S)
    assert not shape(0.001, *[0.1] * (RECENT_RUNS - 1)).is_slow(EARLY_S, SLO_S)
    assert shape(0.001, *[0.1] * RECENT_RUNS).is_slow(EARLY_S, SLO_S)


def test_a_shape_is_expected_to_take_the_mean_of_its_recent_runs():
    assert math.isnan(Shape().expected_s)
    assert shape(99, *[0.1, 0.3] * (RECENT_RUNS // 2)).expected_s == pytest.approx(0.2)


def test_a_shape_that_was_fast_is_never_forgiven_and_one_lucky_run_is_not_fast():
    regressed = shape(*[0.001] * ENOUGH_RUNS, *[0.1] * 1000)
    assert regressed.was_fast(SLO_S)
    assert regressed.has_regressed(SLO_S)
    assert not shape(0.1, 0.001, 0.1).was_fast(SLO_S)


@pytest.mark.parametrize("runs_s", [[0.001] * 7 + [0.5], [0.015] * 8 + [0.025] * 8, [0.1] * 8])
def test_an_outlier_a_slight_drift_and_a_report_are_no_regression(runs_s):
    assert not shape(*runs_s).has_regressed(SLO_S)


@pytest.mark.parametrize("samples_per_s", [0.2, 1, 10])
def test_a_shape_with_small_and_large_constants_regresses_only_when_none_is_fast(samples_per_s):
    """Five slow runs a second are all seen, and only so many of the fast ones."""
    rng, mixed, at_s, doubts = np.random.default_rng(0), Shape(), 0.0, 0
    for _ in range(RECENT_RUNS):
        mixed.add_at(0.001, at_s := at_s + 1 / samples_per_s, SLO_S)
    while at_s < 1800:
        at_s += rng.exponential(1 / (5 + samples_per_s))
        seemed = mixed.seems_regressed(SLO_S)
        mixed.add_at(0.1 if rng.uniform(0, 5 + samples_per_s) < 5 else 0.001, at_s, SLO_S)
        doubts += mixed.seems_regressed(SLO_S) and not seemed
        assert not mixed.has_regressed(SLO_S)
    assert doubts <= 1
    assert mixed.was_fast(SLO_S)

    for tick in range(5 * round(max(25 / samples_per_s, 4))):
        mixed.add_at(0.1, at_s + tick / 5, SLO_S)
    assert mixed.has_regressed(SLO_S)
    mixed.add_at(0.001, at_s + 130, SLO_S)
    assert not mixed.seems_regressed(SLO_S)


def test_a_bad_plan_of_a_shape_that_is_seldom_sampled_is_suspected_at_once_and_sure_in_the_end():
    seldom = Shape()
    for hour in range(-4, 0):
        seldom.add_at(0.0001, 3600 * hour, SLO_S)
    for second in range(RECENT_RUNS):
        seldom.add_at(0.1, second, SLO_S)
    assert (seldom.seems_regressed(SLO_S), seldom.has_regressed(SLO_S)) == (True, False)
    seldom.add_at(0.1, 120, SLO_S)
    assert seldom.has_regressed(SLO_S)


def test_the_shape_that_has_not_run_for_longest_makes_way():
    shapes = Shapes()
    shapes["daily"].add(1.0)
    shapes["busy"].add(2.0)
    for index in range(MAX_SHAPES):
        shapes[str(index)].add(0.001)
        assert shapes["busy"].expected_s == 2.0
    assert not shapes["daily"].recent_s


def test_slow_statements_yield_before_anything_has_waited():
    order = planned(pool(CALM)).standing["db"]
    assert order.settings[SLOW_READER] == ThreadSetting(
        PriorityLevel.NICE_10, None, Reason.YIELD, may_idle=True
    )
    assert not {OWN, Work(OLAP.rank, FIXED, True), Work(OLAP.rank, READER, False)} & {
        *order.settings
    }


def test_slow_readers_go_lowest_only_in_a_backlog_and_for_a_while_after_it():
    controller = Controller()

    def levels(wait, time_s):
        state = replace(snapshot(pool(CALM, slow(wait=wait, usage=0.2))), time_s=time_s)
        order = controller.tick(state).plan.standing["db"].settings
        assert order[SLOW_WRITER].level is PriorityLevel.NICE_10
        return order[SLOW_READER].level.name

    seen = [levels(*each) for each in ((0.3, 1), (0.8, 2), (0.3, 200), (0.3, 400))]
    assert seen == ["NICE_10", "IDLE", "IDLE", "NICE_10"]


def test_with_no_brief_work_there_is_nothing_to_yield_to():
    plan = planned(pool(CALM, slow(), brief_per_s=0))
    assert not plan.threads
    assert not plan.standing["db"].settings


def test_a_pod_without_the_sensor_has_no_order():
    assert not planned(pool(WAITING, slow(), pod={"statements": None})).standing


def test_parallel_workers_yield_with_their_leader():
    threads = planned(pool(CALM, slow(), slow(11, leader=SLOW))).threads
    assert threads[11] == threads[SLOW]


def test_a_statement_has_its_orders_level_whatever_a_model_gives_its_thread():
    controller = Controller()
    state = snapshot(pool(CALM, slow(), pod={"slo_s": {OLAP: 1.0}}))
    signals = controller.sense(state)
    lifts = ByThread(np.array([SLOW]), np.array([3]))
    allocation = replace(Rules().allocate(signals), rankings={}, lifts=lifts)
    plan = controller.decide(signals, allocation).plan
    assert plan.threads.get(SLOW) == plan.standing["db"].settings.get(SLOW_READER)
    assert plan.standing["db"].settings.get(OWN) is None


def test_an_order_lifts_slow_statements_that_are_short_of_their_floor():
    starved = snapshot(pool(Task(1, OLTP, 3.9, 9.0), slow(usage=0.01, wait=0.99)))
    plan = steady(Controller(), starved, 3).plan
    setting = plan.standing["db"].settings[SLOW_READER]
    assert setting == plan.threads[SLOW]
    assert (setting.reason, setting.level > PriorityLevel.IDLE) == (Reason.FLOOR, True)


def test_under_a_limit_an_order_confines_slow_statements_alone():
    limit = {"limit_cores": 2.5, "throttled_share": 0.9}
    plan = planned(pool(WAITING, slow(), container=limit, p99_over_slo=1), unmanaged=2)
    order = plan.standing["db"].settings
    assert len(order[SLOW_READER].cpus) == 2
    assert order[SLOW_READER] == plan.threads[SLOW]
    assert order[OWN].cpus is None


def test_a_slow_lock_holder_is_exempt_from_the_order_for_a_while():
    controller, free = Controller(), snapshot(pool(WAITING, slow(), slow(11)))
    assert not controller.tick(free).plan.standing["db"].inheriting
    plan = controller.react(snapshot(pool(replace(WAITING, blocked_by=(SLOW,)), slow(), slow(11))))
    assert set(plan.standing["db"].inheriting) == {SLOW}
    assert plan.threads[SLOW].reason is Reason.INHERITANCE
    assert not steady(controller, free, 9, start_s=1).plan.standing["db"].inheriting


@pytest.mark.parametrize("just_now", [OLTP, OLAP])
def test_a_sessions_cpu_is_split_whatever_it_runs_at_the_tick(just_now):
    split = Split(OLTP.rank, 0.1, 0.05, OLAP.rank)
    found = attribute(snapshot(pool(Task(1, just_now, 0.6, 0.3), splits={1: split})))
    assert found.usage_cores[0] == pytest.approx([0.1, 0, 0.5, 0])
    assert found.wait_cores[0] == pytest.approx([0.05, 0, 0.25, 0])
    assert found.tasks[0].tolist() == found.timed[0].tolist() == [1, 0, 1, 0]


@pytest.mark.parametrize(("worker_cores", "by_class"), [(0.3, [0.3, 0.8]), (9, [0.1, 1.0])])
def test_workers_that_have_ended_are_charged_from_what_no_task_accounts_for(worker_cores, by_class):
    splits = {1: Split(OLTP.rank, 0.1, 0, OLAP.rank, worker_cores), 99: Split(0, 1, 1, 2, 1)}
    state = snapshot(pool(Task(1, OLTP, 0.6), splits=splits, container={"usage_cores": 1.1}))
    assert attribute(state).usage_cores[0, [OLTP.rank, OLAP.rank]] == pytest.approx(by_class)


def test_latency_bound_threads_get_short_slices_when_they_wait_beside_other_work():
    job = busy("job", BACKGROUND, 20)
    plan = planned(pool(WAITING, slow()), job)
    assert sliced(plan) == {1}
    assert plan.threads[1] == ThreadSetting(PriorityLevel.NORMAL, None, Reason.WAKE_UP, True)
    assert plan.standing["db"].settings[OWN] == plan.threads[1]
    assert not plan.standing["db"].settings[SLOW_READER].short_slice
    assert not sliced(planned(pool(CALM), job))
    assert not sliced(planned(pool(WAITING)))
    assert not sliced(planned(pool(WAITING, pod={"short_slices": False}), job))


def test_a_slice_waits_for_a_threads_first_work_and_outlasts_its_lulls():
    controller = Controller()
    state = snapshot(pool(WAITING, Task(2, OLTP)), unmanaged=2)
    for wakeups_per_s, tids in [(0, {1}), (5, {1, 2}), (0, {1, 2})]:
        assert sliced(controller.tick(with_wakeups(state, 100, wakeups_per_s)).plan) == tids


def test_slices_that_work_are_kept_until_the_other_work_has_long_gone():
    controller = Controller()
    controller.tick(snapshot(pool(WAITING), unmanaged=2))
    assert sliced(steady(controller, snapshot(pool(CALM), unmanaged=2), 400, start_s=1).plan)
    assert not sliced(steady(controller, snapshot(pool(CALM)), 400, start_s=401).plan)


def test_only_so_many_threads_get_a_slice():
    crowd = [Task(tid, OLTP, 1e-4, 1e-3) for tid in range(1, MAX_THREADS + 100)]
    plan = steady(Controller(), snapshot(pool(*crowd), unmanaged=2), 2).plan
    assert len(sliced(plan)) == MAX_THREADS


def crowded(wait_cores=40.0, **pod):
    tasks = Task(0, OLTP), Task(1, OLTP, 3.9, wait_cores), Task(7, OLTP)
    return planned(pool(*tasks, pod={"monitor_tid": 7} | pod)).threads


def test_the_agents_session_is_raised_in_a_crowd():
    assert crowded() == {7: ThreadSetting(PriorityLevel.HIGHEST, None, Reason.MONITORING)}
    assert not crowded(wait_cores=4.0)


def test_the_agents_session_stays_raised_when_the_crowd_has_made_it_blind():
    assert crowded(visibility=Visibility.BLIND) == crowded()


@pytest.mark.parametrize(
    "change", [{"monitor_tid": None}, {"monitor_tid": 8}, *OUT_OF_BOUNDS[:2]], ids=str
)
def test_no_session_is_raised_if_it_is_unknown_gone_or_not_ours_to_change(change):
    assert not crowded(**change)


@pytest.mark.parametrize("change", OUT_OF_BOUNDS, ids=str)
def test_a_pod_that_is_out_of_bounds_loses_its_order_and_its_slices_between_ticks(change):
    controller = Controller()
    plan = controller.tick(snapshot(pool(WAITING, slow()), unmanaged=2)).plan
    assert plan.threads.keys() == {1, SLOW}
    state = snapshot(pool(WAITING, slow(), pod=change), unmanaged=2)
    for plan in (controller.react(state), controller.tick(state).plan):
        assert not plan.threads
        assert not plan.standing


def sensed_node(rng):
    """`random_node`, where most pods have the sensor and short slices."""
    for state in random_node(rng):
        tasks, pods = state.tasks, []
        for index, pod in enumerate(state.pods):
            own = tasks.container == index
            tids = tasks.tid[own & (tasks.rank == OLAP.rank) & (tasks.leader < 0)].tolist()
            running = {
                tid: RUNNING._replace(
                    demotion_limit=tasks.demotion_limit[row],
                    cpu_s=rng.random(),
                    workers=tuple(tasks.tid[tasks.leader == row].tolist()),
                )
                for tid, row in zip(tids, tasks.rows(tids), strict=True)
                if rng.random() < 0.7
            }
            splits = {
                tid: Split(pod.work_class.rank, *rng.random(2), OLAP.rank, rng.random())
                for tid in tasks.tid[own].tolist()
                if pod.work_class.latency_bound and rng.random() < 0.3
            }
            statements = Statements(rng.choice([0, 50.0]), running, splits)
            sensed = rng.random() < 0.8
            pods.append(
                replace(pod, statements=statements if sensed else None, short_slices=sensed)
            )
        yield replace(state, pods=tuple(pods))


@settings(max_examples=60)
@given(seeds)
def test_an_order_gives_what_a_tick_gives_the_same_work(seed):
    controller = Controller()
    for state in sensed_node(np.random.default_rng(seed)):
        state = with_wakeups(state, *[10] * len(state.tasks))
        plan, tasks = controller.tick(state).plan, state.tasks
        # A lock wait may also free a thread of its confinement, which leaves no reason behind.
        alone = (tasks.leader < 0) & ~np.isin(np.arange(len(tasks)), state.blocks)
        for row in alone.nonzero()[0]:
            tid, index = int(tasks.tid[row]), tasks.container[row]
            order, given_now = plan.standing.get(state.containers[index].id), plan.threads.get(tid)
            lifted = given_now and given_now.reason is Reason.INHERITANCE
            if order and tid not in order.inheriting and not lifted:
                running = state.pods[index].statements.running
                work = Work(tasks.rank[row], tasks.demotion_limit[row], tid in running)
                assert order.arrange(running).get(tid, order.settings.get(work)) == given_now


def check_orders(state, plan):
    for pod in state.pods:
        order = plan.standing.get(pod.uid)
        if not (pod.statements and pod.may_change and pod.visibility is not Visibility.BLIND):
            assert order is None
        for work, setting in order.settings.items() if order else ():
            if work.demotion_limit == FIXED or work.rank == OLTP.rank:
                assert setting.reason is Reason.WAKE_UP
            if work.demotion_limit == WRITER:
                assert setting.level >= PriorityLevel.NICE_10
            if pod.visibility is not Visibility.LOCKS:
                assert setting.level > PriorityLevel.IDLE
            if setting.level < PriorityLevel.NORMAL or work.rank >= OLAP.rank:
                assert not setting.short_slice


@pytest.mark.parametrize("new_policy", [lambda rng: Hdrl(Wild(rng)), Reckless])
@settings(max_examples=60)
@given(seeds)
def test_no_policy_breaks_a_promise_through_an_order_or_a_slice(new_policy, seed):
    rng, controller = np.random.default_rng(seed), Controller()
    policy = new_policy(rng)
    for state in sensed_node(rng):
        plan = controller.tick(state, policy).plan
        for row in state.tasks.rows(sliced(plan)):
            pod = state.pods[state.tasks.container[row]]
            assert pod.short_slices
            assert pod.may_change
            assert pod.visibility is not Visibility.BLIND
        ranked = {tid: s for tid, s in plan.threads.items() if s.reason is not Reason.WAKE_UP}
        for check in (check_weights, check_quotas, check_threads, check_orders):
            check(state, replace(plan, threads=ranked))


@settings(max_examples=30)
@given(seeds)
def test_splits_neither_make_nor_lose_cpu(seed):
    for state in sensed_node(np.random.default_rng(seed)):
        whole = replace(state, pods=tuple(replace(pod, statements=None) for pod in state.pods))
        for split, plain in zip(attribute(state)[2:], attribute(whole)[2:], strict=True):
            assert (split >= 0).all()
            assert split.sum(axis=1) == pytest.approx(plain.sum(axis=1), abs=1e-5)


def test_a_pooled_session_that_has_blocked_passes_no_priority_to_its_next_statement():
    controller = Controller()
    blocked = snapshot(pool(replace(WAITING, blocked_by=(SLOW,)), slow()))
    assert steady(controller, blocked, 2).plan.threads[SLOW].reason is Reason.INHERITANCE
    after = steady(controller, snapshot(pool(WAITING, slow())), 1, start_s=2).plan
    assert after.threads[SLOW].level < PriorityLevel.NORMAL
    assert SLOW not in after.standing["db"].inheriting
