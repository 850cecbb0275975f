import gzip
import json

import pytest

from dbsched_api.classes import WorkClass
from dbsched_api.trace import ClassLoad, Frame, PodLoad, StatementLoad, read_trace
from dbsched_control.controller import Controller
from dbsched_training.twin.fitting import fit
from dbsched_training.twin.run import run
from dbsched_training.twin.simulator import Simulator

OLTP, OLAP = WorkClass.OLTP, WorkClass.OLAP

RELEASED_FRAME = (
    b'{"version":1,"timeS":%d.0,"durationS":10.0,"cores":4.0,"busyCores":3.6,"pods":[{"id":'
    b'"1c168adb","database":"orders","engine":"postgresql","workClass":"oltp","tier":"Burstable",'
    b'"requestCores":1.0,"limitCores":null,"throttledShare":0.0,"enforced":false,"classes":{"oltp":'
    b'{"tasks":16.0,"usageCores":3.5,"waitCores":0.3,"peakDemandCores":3.9,"lockWaiters":0.0,'
    b'"ioWaiters":0.0,"operationsPerS":700.0,"meanS":0.0105,"p99S":0.03,"sloS":0.05}}}]}\n'
)
WAVES = StatementLoad(
    runs=50,
    cpu_s=0.4,
    typical_cpu_s=0.25,
    spread=1.0,
    shapes=30,
    repeats=45,
    repeat_spread=0.3,
    companions=20.5,
    workers=0,
    pooled_share=1,
    writing_share=0,
)


def load(usage_cores, **fields):
    known = {"tasks": 16, "usage_cores": usage_cores, "peak_demand_cores": usage_cores}
    return ClassLoad(**(dict.fromkeys(ClassLoad.model_fields) | known | fields))


def trace(classes, count=12, cores=4, unmanaged_cores=0.0, **fields):
    """`classes` gives the pod's load in each frame."""
    pod = {"id": "a", "database": "orders", "engine": "postgresql", "work_class": OLTP}
    pod |= {"tier": "Burstable", "request_cores": 1, "limit_cores": None}
    pod |= {"throttled_share": 0, "enforced": False} | fields
    return [
        Frame(
            time_s=10 * at,
            duration_s=10,
            cores=cores,
            busy_cores=unmanaged_cores + sum(each.usage_cores for each in classes(at).values()),
            pods=[PodLoad(**pod, classes=classes(at))],
        )
        for at in range(count)
    ]


@pytest.mark.slow
def test_fitted_scenarios_use_the_cpu_and_do_the_work_that_was_recorded():
    def classes(at):
        cores = 1.5 if at >= 6 else 0.5
        return {OLTP: load(cores, operations_per_s=cores * 500, slo_s=0.05), OLAP: load(0.8)}

    [family] = fit(trace(classes, unmanaged_cores=0.5))
    runs = [run(family.draw(seed), "kernel") for seed in range(10)]
    assert sum(each.utilisation for each in runs) / 10 == pytest.approx(2.3 / 4, rel=0.1)
    served = [each.classes[OLTP] for each in runs]
    assert sum(each.usage_cores for each in served) / 10 == pytest.approx(1, rel=0.1)
    assert sum(each.operations_per_s for each in served) / 10 == pytest.approx(500, rel=0.15)


def test_a_pod_keeps_its_tier_request_limit_and_slo():
    frames = trace(lambda _: {OLTP: load(1, slo_s=0.02)}, tier="Guaranteed", limit_cores=2)
    [pod] = fit(frames)[0].draw(0).pods
    assert (pod.tier, pod.request, pod.limit, pod.slo_s) == ("Guaranteed", 0.25, 0.5, {OLTP: 0.02})


def test_an_other_pod_keeps_its_request_and_gets_threads_enough_for_what_it_used():
    uncounted = {WorkClass.BACKGROUND: load(2.5, tasks=0)}
    fields = {"database": "otherPods", "engine": "generic", "work_class": "background"}
    [pod] = fit(trace(lambda _: uncounted, **fields))[0].draw(0).pods
    assert (pod.other, pod.workloads[0].sessions(4)) == (True, 3)


def test_the_one_busy_stretch_of_a_long_trace_comes_first():
    fitted = fit(trace(lambda at: {OLTP: load(3 if at == 500 else 0.2)}, count=720))
    peaks = [family.draw(0).pods[0].workloads[0].load for family in fitted]
    assert len(peaks) == 8
    assert peaks[0] > 0.6 > 0.1 > max(peaks[1:])


def test_work_that_always_starved_wants_all_that_it_can_get():
    [family] = fit(trace(lambda _: {OLAP: load(1, wait_cores=7)}))
    [workload] = family.draw(0).pods[0].workloads
    assert (workload.load, workload.sessions(4)) == (None, 8)


@pytest.mark.parametrize("operations_per_s", [1e-4, 1e6])
def test_any_rate_on_any_node_fits_within_the_twins_limits(operations_per_s):
    frames = trace(lambda _: {OLTP: load(100, operations_per_s=operations_per_s)}, cores=192)
    scenario = fit(frames)[0].draw(0)
    [workload] = scenario.pods[0].workloads
    assert scenario.cores == 64
    assert 10 < workload.load * 64 / workload.cpu_s < 30_000


@pytest.mark.parametrize(
    ("usage_cores", "count", "cause"),
    [(1, 2, "it has 2 frames"), (0, 12, "no managed pod did any")],
)
def test_a_trace_with_nothing_to_fit_is_refused(usage_cores, count, cause):
    with pytest.raises(ValueError, match=cause):
        fit(trace(lambda _: {OLTP: load(usage_cores)}, count))


def pooled(statements=WAVES, tasks=60, **fields):
    brief = load(0.8, tasks=tasks, operations_per_s=300, slo_s=0.05)
    return trace(lambda _: {OLTP: brief, OLAP: load(2, slo_s=3, statements=statements)}, **fields)


def released(count):
    return gzip.compress(b"".join(RELEASED_FRAME % (-10 * at) for at in range(count, 0, -1)))


def test_a_trace_of_the_first_release_is_fitted():
    [family] = fit(read_trace(released(12)))
    [workload] = family.draw(0).pods[0].workloads
    assert (workload.load, workload.cpu_s) == pytest.approx((3.5 / 4, 0.005), rel=0.21)


def test_after_an_upgrade_the_few_frames_with_statements_count_beside_many_busier_ones():
    newer = "".join(f"{frame.model_dump_json()}\n" for frame in pooled(count=18))
    frames = read_trace(released(246) + gzip.compress(newer.encode()))
    pools = [bool(family.draw(0).pods[0].pools) for family in fit(frames)]
    assert pools == [False] * 4 + [True]


def test_a_stretch_that_spans_an_upgrade_takes_its_statements_from_the_newer_frames():
    older = [each.model_copy(update={"version": 1}) for each in pooled(None, count=9)]
    reports = fit([*older, *pooled(count=3)])[0].draw(0).pods[0].workloads[1]
    assert (reports.shapes, reports.batch) == (30, 20)


@pytest.mark.slow
def test_the_statements_of_a_fitted_pool_are_ordered():
    simulator, controller = Simulator(fit(pooled())[0].draw(0)), Controller()
    for _ in range(60):
        simulator.tick()
        simulator.apply(plan := controller.tick(simulator.snapshot).plan)
        if any(each.reason == "Order" and each.cpus for each in plan.threads.values()):
            return
    pytest.fail("no statement went first")


def test_reports_with_sessions_of_their_own_get_shapes_and_no_pool():
    [pod] = fit(pooled(WAVES.model_copy(update={"pooled_share": 0})))[0].draw(0).pods
    assert (pod.pools, pod.workloads[1].shapes) == ({}, 30)
    assert pod.workloads[1].sessions(4) >= pod.workloads[1].batch == 20


def test_a_few_statements_do_not_stand_for_a_class_whose_cpu_went_elsewhere():
    few = WAVES.model_copy(update={"runs": 2, "cpu_s": 0.06})
    reports = fit(pooled(few))[0].draw(0).pods[0].workloads[1]
    assert (reports.shapes, reports.batch) == (1, 1)


def test_a_huge_pool_with_many_workers_fits_within_the_twins_limits():
    wide = WAVES.model_copy(update={"workers": 32, "shapes": 2048})
    assert fit(pooled(wide, tasks=5000, cores=64))[0].draw(0).pods[0].workloads[1].workers >= 1


@pytest.mark.parametrize(("field", "value"), [("runs", 0), ("typicalCpuS", 0), ("spread", -1)])
def test_impossible_statements_are_refused_by_name(field, value):
    frame = pooled()[0].model_dump(mode="json")
    frame["pods"][0]["classes"]["olap"]["statements"][field] = value
    with pytest.raises(ValueError, match=f"line 1: pods.0.classes.olap.statements.{field}"):
        read_trace(gzip.compress(json.dumps(frame).encode()))
