"""The order of slow statements: who goes first, on which CPU, and when there is no order at all."""

import math
from dataclasses import replace

import pytest

from dbsched_control.controller import Controller
from dbsched_control.ordering import STARVED_AFTER_S, Order, Ranking, cpu_left_s, weighing
from dbsched_control.plan import PriorityLevel
from dbsched_control.policies.rules import Rules
from dbsched_control.shapes import Shape
from dbsched_control.snapshot import DemotionLimit, Latency, Statement, Statements
from tests.control.builders import OLAP, OLTP, Task, Workload, snapshot, steady

SLO_S = 4.0
READER = DemotionLimit.READER
SHORTEST_FIRST = Ranking(weighing(size=-1), lift=3)


def statement(expected_s=1.0, **changes):
    return Statement(OLAP.rank, READER, 0.01, 0.1, expected_s, 0.3)._replace(**changes)


def wave(count=6):
    """The lowest tid is the shortest."""
    return {tid: statement(tid / 100) for tid in range(10, 10 + count)}


def places(statements, **fields):
    return Order(SHORTEST_FIRST, SLO_S, (0, 1), 1.6, **fields).places(statements)


def lifts(statements, **fields):
    return [place.lift for _, place in sorted(places(statements, **fields).items())]


class Shortest:
    def allocate(self, signals):
        rankings = dict.fromkeys(range(len(signals.stats.groups)), SHORTEST_FIRST)
        return replace(Rules().allocate(signals), rankings=rankings)


def server(running, *others, own=OLTP, p99_s=3.5, slo_s=SLO_S, cores=2, **container):
    tasks = {task.tid: task for task in (Task(1, own, 0.4, 0.4), *others)}
    tasks = {tid: Task(tid, OLAP, 0.1, 0.9, READER) for tid in running} | tasks
    pod = {
        "statements": Statements(400.0 * own.latency_bound, running),
        "slo_s": {OLAP: slo_s} if slo_s else {},
        "latency": {OLAP: Latency(p99_s, 0.1, 5.0, 0.0, "test", 0.0)},
    }
    database = Workload("db", own, list(tasks.values()), pod=pod, container=container)
    return snapshot(database, cores=cores)


def threads(state, policy=None):
    return steady(Controller(), state, 2, policy or Shortest()).plan.threads


def levels(state, policy=None):
    planned = threads(state, policy)
    return [planned[tid].level if tid in planned else 0 for tid in state.tasks.tid[1:].tolist()]


def test_one_goes_first_on_each_cpu_the_next_get_half_and_the_rest_nothing():
    placed = places(wave())
    assert lifts(wave()) == [3, 3, 1, 1, 0, 0]
    assert {placed[10].cpus, placed[11].cpus} == {(0,), (1,)}
    assert not any(placed[tid].cpus for tid in range(12, 16))


def test_with_a_cpu_for_each_nobody_is_pinned():
    assert set(places(wave(2)).values()) == {(3, None)}


def test_workers_share_their_leaders_place_and_take_up_room():
    statements = wave(3) | {10: statement(0.01, workers=(20,))}
    assert lifts(statements) == [3, 1, 1, 3]


def test_a_blocker_is_lifted_and_free_and_its_waiter_takes_no_place():
    placed = places(wave(), waiters={15: 1}, blocked=frozenset({10}))
    assert [placed[tid].lift for tid in (10, 11, 12, 15)] == [0, 3, 3, 3]
    assert placed[15].cpus is None


def test_a_long_export_is_not_last_for_ever():
    assert lifts(wave() | {15: statement(99, age_s=STARVED_AFTER_S + 1)})[-2:] == [0, 1]


def test_what_is_left_of_a_statement_shrinks_until_it_overruns_and_then_grows():
    left_s = [cpu_left_s(statement(cpu_s=cpu_s)) for cpu_s in (0.1, 0.7, 1.0, 5.0)]
    assert left_s[0] > left_s[1] > left_s[2] < left_s[3]
    assert cpu_left_s(statement(math.nan, cpu_s=3.0, spread=Shape().spread)) > 1


def test_a_shapes_spread_narrows_only_if_its_runs_agree():
    steady_shape, erratic = Shape(), Shape()
    for cpu_s in [0.05, 1.0] * 4:
        steady_shape.add(0.3)
        erratic.add(cpu_s)
    assert steady_shape.spread < 0.15 < 0.6 < erratic.spread


def test_reports_beside_transactions_are_lifted_from_the_lowest_level():
    assert levels(server(wave())) == [-2, -2, -4, -4, -5, -5]


@pytest.mark.parametrize(
    ("p99_s", "expected"), [(1.0, [-5] * 6), (2.5, [-3, -3, -4, -4, -5, -5])], ids=str
)
def test_beside_transactions_reports_with_time_to_spare_are_lifted_less(p99_s, expected):
    assert levels(server(wave(), p99_s=p99_s)) == expected


def test_where_nothing_is_more_urgent_the_first_stay_as_they_are_and_the_last_go_down():
    assert levels(server(wave(), own=OLAP, p99_s=1.0)) == [0, 0, -2, -2, -3, -3]


@pytest.mark.parametrize("change", [{"p99_s": 0.1}, {"slo_s": None}], ids=str)
def test_nothing_is_ordered_without_an_slo_that_is_near(change):
    assert set(levels(server(wave(), **change))) == {PriorityLevel.IDLE}


def test_rules_put_the_oldest_first_and_the_late_last():
    ages_s = [SLO_S + 1, 3.0, 2.0, 1.0, 0.5, 0.2]
    running = {10 + at: statement(age_s=age_s) for at, age_s in enumerate(ages_s)}
    late, first, second, third, _, last = levels(server(running), Rules())
    assert first == second > third > last == late


def test_a_place_never_undoes_what_a_lock_holder_has_inherited():
    state = server(wave(), Task(2, OLTP, blocked_by=(15,)))
    plan = steady(Controller(), state, 2, Shortest()).plan
    assert plan.threads[15][:2] == (PriorityLevel.NORMAL, None)
    assert 15 not in plan.standing["db"].arrange(wave())


def test_an_ordered_session_that_a_rule_classes_keeps_what_it_has_inherited():
    running = {tid: each._replace(reclassed=False) for tid, each in wave().items()}
    controller = Controller()
    steady(controller, server(running, Task(2, OLTP, blocked_by=(15,))), 2, Shortest())
    plan = steady(controller, server(running), 1, Shortest(), start_s=2).plan
    assert 15 in plan.standing["db"].inheriting


def test_under_a_limit_the_last_are_kept_off_the_idle_cpus():
    planned = threads(server(wave(), cores=8, limit_cores=2.2))
    assert len({cpu for tid in wave() for cpu in planned[tid].cpus}) == 2
