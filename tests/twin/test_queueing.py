"""The twin against results that are known without it."""

import heapq
import math

import numpy as np
import pytest

from dbsched_api.classes import WorkClass
from dbsched_training.twin.arrivals import draw_operations
from dbsched_training.twin.simulator import Simulator
from tests.twin.builders import IDEAL, busy, held, node, pod, snapshots, work

pytestmark = pytest.mark.slow
OLTP, OLAP = WorkClass.OLTP, WorkClass.OLAP


def mean_runnable(scenario):
    tables = [snapshot.tasks for snapshot in snapshots(scenario)]
    return np.mean([tasks.usage_cores.sum() + tasks.wait_cores.sum() for tasks in tables])


@pytest.mark.parametrize("services", [0.5, 1, 3])
def test_one_session_waits_as_erlang_found_for_constant_service(services):
    load, cpu_s = 0.7, 0.002
    slo_s = {"oltp": cpu_s * (1 + services)}
    scenario = node(pod("db", work("oltp", load, cpu_s, 1), slo_s=slo_s), duration_s=600)
    terms = [(load * (k - services), k) for k in range(int(services) + 1)]
    on_time = (1 - load) * sum(x**k / math.factorial(k) * math.exp(-x) for x, k in terms)
    assert held(scenario).classes[OLTP].violation_rate == pytest.approx(1 - on_time, abs=0.01)


@pytest.mark.parametrize("cores", [1, 4, 64])
def test_a_pool_with_a_cpu_for_each_session_is_a_first_come_queue(cores):
    load = work("oltp", 0.9, 0.02, 1, spread=0.8)
    scenario = node(pod("db", load), cores=cores, warm_up_s=0)
    operations = draw_operations(scenario)[0][:-1]
    free_s, latency_s = [0.0] * cores, []
    for arrival_s, cpu_s in operations[["arrival_s", "cpu_s"]].tolist():
        end_s = max(arrival_s, free_s[0]) + cpu_s
        heapq.heapreplace(free_s, end_s)
        latency_s.append(min(end_s, scenario.duration_s) - arrival_s)
    served = held(scenario).classes[OLTP]
    expected = np.quantile(latency_s, (0.5, 0.99))
    assert [served.p50_s, served.p99_s] == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("spread", [0, 1])
def test_time_slicing_is_processor_sharing_whatever_the_costs(spread):
    load = work("oltp", 0.6, 0.01, 64, spread=spread)
    scenario = node(pod("db", load), duration_s=400, kernel=IDEAL | {"slice_s": 2e-4})
    assert mean_runnable(scenario) == pytest.approx(0.6 / (1 - 0.6), rel=0.07)


def test_io_waits_take_time_and_no_cpu():
    load = work("oltp", 0.01, 0.001, steps=41, io_s=0.001)
    served = held(node(pod("db", load), duration_s=100)).classes[OLTP]
    assert served.p50_s == pytest.approx(0.001 + 40 * 0.001, rel=0.05)
    assert served.usage_cores == pytest.approx(0.01, rel=0.1)


def test_an_idle_cpu_takes_its_wake_up_delay():
    load = work("oltp", 0.01, 0.001, regular=True)
    scenario = node(pod("db", load), kernel=IDEAL | {"wake_delay_s": 3e-4})
    assert held(scenario).classes[OLTP].p50_s == pytest.approx(0.0013, rel=1e-3)


@pytest.mark.parametrize("workers", [0, 1, 3])
def test_workers_divide_a_querys_time(workers):
    load = work("olap", 0.05, 0.4, 1, regular=True, workers=workers)
    served = held(node(pod("db", load), cores=4)).classes[OLAP]
    assert served.p50_s == pytest.approx(0.4 / (1 + workers), rel=1e-3)


def test_one_hot_row_serialises_any_number_of_cpus():
    def throughput(lock_share):
        load = busy("oltp", 2, lock_share=lock_share)
        return held(node(pod("db", load, hot_rows=1), cores=4)).classes[OLTP].operations_per_s

    assert throughput(0) == pytest.approx(40, rel=0.02)
    assert throughput(1) == pytest.approx(10, rel=0.02)


def test_operations_that_never_finish_count_as_late():
    scenario = node(pod("db", work("oltp", 3.0, 0.01, regular=True), slo_s={"oltp": 0.1}))
    served = held(scenario).classes[OLTP]
    assert served.operations_per_s == pytest.approx(100, rel=0.01)
    assert served.late == served.due == pytest.approx(300 * (30 - 2 - 0.1), abs=1)


def test_classes_weigh_ten_five_three_and_one_and_the_ticks_add_up_to_the_score():
    slo_s = {"oltp": 1, "vector": 1e-6, "olap": 1, "background": 1e-6}
    loads = [work(name, 0.05) for name in slo_s]
    stranger = pod("stranger", work(load=0.05), managed=False, slo_s={"oltp": 1e-6})
    simulator = Simulator(node(pod("db", *loads, slo_s=slo_s), stranger))
    late = sum(sum(simulator.tick().late) for _ in range(30))
    assert simulator.outcomes().weighted_violation_rate == pytest.approx((5 + 1) / 19)
    assert late / 29 == pytest.approx((5 + 1) / 19)
