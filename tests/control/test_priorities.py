from dataclasses import replace

import pytest

from dbsched_control.controller import Controller
from dbsched_control.plan import ATTRIBUTES, Limit, PriorityLevel, Reason
from dbsched_control.snapshot import Activity, DemotionLimit, Visibility
from tests.control.builders import BACKGROUND, OLAP, OLTP, Task, Workload, snapshot, steady

TRANSACTIONS = Task(1, OLTP, 0.4, 1.0)
REPORT, WRITER, WAL_SENDER = 10, 20, 30


def report(tid=REPORT, **changes):
    return replace(Task(tid, OLAP, 0.5, 0.5, DemotionLimit.READER), **changes)


def instance(*tasks, time_s=0.0, **options):
    others = [
        Task(WRITER, BACKGROUND, 0.5, 0.5, DemotionLimit.WRITER),
        Task(WAL_SENDER, BACKGROUND, 0.1, 0.1, DemotionLimit.FIXED),
    ]
    return snapshot(Workload("db", OLTP, [*tasks, *others], **options), time_s=time_s)


def levels(plan):
    return {tid: setting.level for tid, setting in plan.threads.items()}


def test_each_demotion_limit_goes_to_its_own_lowest_level():
    plan = Controller().tick(instance(TRANSACTIONS, report())).plan
    assert levels(plan) == {REPORT: PriorityLevel.IDLE, WRITER: PriorityLevel.NICE_10}
    assert [tid for tid, setting in plan.threads.items() if setting.may_idle] == [REPORT]


def test_nothing_is_demoted_while_no_more_urgent_work_waits():
    state = instance(Task(1, OLTP, 0.4, 0.0), report(wait=0.0))
    assert not steady(Controller(), state, 5).plan.threads


def test_a_demotion_that_works_is_kept():
    controller = Controller()
    controller.tick(instance(TRANSACTIONS, report()))
    relieved = instance(Task(1, OLTP, 0.4, 0.0), report())
    assert REPORT in steady(controller, relieved, 600, start_s=1).plan.threads


def test_without_lock_data_no_thread_is_idle():
    plan = (
        Controller()
        .tick(instance(TRANSACTIONS, report(), pod={"visibility": Visibility.NAMES}))
        .plan
    )
    assert levels(plan)[REPORT] is PriorityLevel.NICE_19


@pytest.mark.parametrize("change", [{"visibility": Visibility.BLIND}, {"terminating": True}])
def test_every_demotion_is_lifted_between_ticks(change):
    controller = Controller()
    assert controller.tick(instance(TRANSACTIONS, report())).plan.threads
    assert not controller.react(instance(TRANSACTIONS, report(), pod=change)).threads


def test_priority_is_lent_along_a_chain_with_a_cycle_and_to_parallel_workers():
    controller = Controller()
    controller.tick(instance(TRANSACTIONS, *map(report, range(10, 15))))
    plan = controller.react(
        instance(
            replace(TRANSACTIONS, blocked_by=(10,)),
            report(10, blocked_by=(11,)),
            report(11, blocked_by=(10, 12)),
            report(12),
            report(13, leader=12),
            report(14),
        )
    )
    lent = {tid for tid, setting in plan.threads.items() if setting.reason is Reason.INHERITANCE}
    assert lent == {10, 11, 12, 13}
    assert {levels(plan)[tid] for tid in lent} == {PriorityLevel.NORMAL}
    assert levels(plan)[14] is PriorityLevel.IDLE


def test_a_report_that_blocks_only_another_report_is_lent_nothing():
    state = instance(TRANSACTIONS, report(10, blocked_by=(11,)), report(11))
    assert levels(Controller().tick(state).plan)[11] is PriorityLevel.IDLE


def test_a_loan_ends_a_little_after_the_lock_is_let_go():
    controller, free = Controller(), instance(TRANSACTIONS, report())
    controller.tick(instance(replace(TRANSACTIONS, blocked_by=(REPORT,)), report()))
    assert levels(steady(controller, free, 1, start_s=1).plan)[REPORT] is PriorityLevel.NORMAL
    assert levels(steady(controller, free, 9, start_s=2).plan)[REPORT] is PriorityLevel.IDLE


@pytest.mark.parametrize(
    ("activity", "lifted"),
    [(Activity.LWLOCK_WAIT, {REPORT, WRITER}), (Activity.LOG_WAIT, {WRITER})],
)
def test_a_wait_on_a_lightweight_lock_lifts_all_who_could_hold_it(activity, lifted):
    plan = Controller().tick(instance(replace(TRANSACTIONS, activity=activity), report())).plan
    assert {tid for tid, level in levels(plan).items() if level is PriorityLevel.NORMAL} == lifted


def test_under_a_limit_demoted_threads_are_confined_but_a_lock_holder_is_not():
    tasks = (replace(TRANSACTIONS, blocked_by=(11,)), report(10), report(11))
    limit = {"limit_cores": 2.5, "throttled_share": 0.9}
    decision = Controller().tick(instance(*tasks, container=limit, p99_over_slo=1))
    assert len(decision.plan.threads[10].cpus) == 2
    assert decision.plan.threads[11].cpus is None
    assert not decision.limits


@pytest.mark.parametrize(("p99_over_slo", "confined"), [(0.021, False), (None, False), (0.9, True)])
def test_reports_keep_their_cpus_unless_an_slo_is_at_risk(p99_over_slo, confined):
    limit = {"limit_cores": 1.7, "throttled_share": 0.9}
    state = instance(TRANSACTIONS, report(), container=limit, p99_over_slo=p99_over_slo)
    assert bool(steady(Controller(), state, 30).plan.threads[REPORT].cpus) is confined


def test_reports_get_their_cpus_back_once_the_risk_has_passed():
    controller, limit = Controller(), {"limit_cores": 1.7, "throttled_share": 0.9}
    for start_s, p99_over_slo, confined in [(0, 2, True), (70, 0.1, False)]:
        state = instance(TRANSACTIONS, report(), container=limit, p99_over_slo=p99_over_slo)
        plan = steady(controller, state, 70, start_s=start_s).plan
        assert bool(plan.threads[REPORT].cpus) is confined


def test_a_limit_that_leaves_no_whole_cpu_is_reported():
    state = instance(TRANSACTIONS, report(), container={"limit_cores": 1, "throttled_share": 0.9})
    assert Controller().tick(state).limits == {"db": Limit.LIMIT_BOUND}


@pytest.mark.parametrize("elsewhere_cores", [0, 0.5])
@pytest.mark.parametrize("transactions", [4, 16, 100])
def test_a_report_gets_its_floor_whatever_else_runs(transactions, elsewhere_cores):
    """The floor is its entry's: another entry's work of the same class does not count to it."""
    elsewhere = Workload("warehouse", OLAP, [Task(99, OLAP, elsewhere_cores)])
    controller, level, shares = Controller(), PriorityLevel.NORMAL, []
    for second in range(120):
        weight = ATTRIBUTES[level].weight
        share = (1 - elsewhere_cores / 2) * weight / (weight + 1024 * transactions)
        tasks = [
            Task(1, OLTP, 2 * (1 - share) - elsewhere_cores, transactions),
            report(usage=2 * share, wait=1 - 2 * share),
        ]
        state = snapshot(Workload("db", OLTP, tasks), elsewhere, time_s=second, cores=2)
        plan = controller.tick(state).plan
        level = levels(plan).get(REPORT, PriorityLevel.NORMAL)
        shares.append(share)
    assert 0.05 <= sum(shares[20:]) / 100 < 0.08


def test_a_floor_puts_no_light_work_above_urgent_work_nor_the_heavy_work_that_follows_it():
    def merging(usage, wait):
        merges = [Task(tid, BACKGROUND, usage, wait, DemotionLimit.WRITER) for tid in range(10, 26)]
        return snapshot(Workload("db", OLTP, [Task(1, OLTP, 2 - 16 * usage, 8), *merges]), cores=2)

    controller = Controller()
    plan = steady(controller, merging(0.0003, 0.05), 60).plan
    assert levels(plan).get(10, PriorityLevel.NORMAL) == PriorityLevel.NORMAL
    plan = steady(controller, merging(0.05, 0.95), 1, start_s=60).plan
    assert levels(plan).get(10, PriorityLevel.NORMAL) <= PriorityLevel.NORMAL
