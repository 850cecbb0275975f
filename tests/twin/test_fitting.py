import pytest

from dbsched_api.classes import WorkClass
from dbsched_api.trace import ClassLoad, Frame, PodLoad
from dbsched_training.twin.fitting import fit
from dbsched_training.twin.run import run

OLTP, OLAP = WorkClass.OLTP, WorkClass.OLAP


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
