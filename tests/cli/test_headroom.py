"""The headroom, from traces whose answer queueing theory bounds."""

import gzip
import time
from types import SimpleNamespace

import pytest

from dbsched_agent.telemetry.archive import Archive
from dbsched_api.trace import ClassLoad, Frame, PodLoad, read_trace
from dbsched_cli.errors import Failure
from dbsched_cli.report.headroom import headroom, predicting

pytestmark = pytest.mark.slow


def work(usage_cores, cpu_s, slo_s, p99_s=None, tasks=8):
    return ClassLoad(
        tasks=tasks,
        usage_cores=usage_cores,
        wait_cores=usage_cores / 20,
        peak_demand_cores=2 * usage_cores,
        lock_waiters=0,
        io_waiters=0,
        operations_per_s=usage_cores / cpu_s,
        mean_s=cpu_s,
        p99_s=p99_s or 3 * cpu_s,
        slo_s=slo_s,
    )


def pod(name, kind, load, engine="postgresql", enforced=True, limit_cores=None):
    sizes = {"tier": "Burstable", "request_cores": 0.5, "limit_cores": limit_cores}
    own = {"id": name, "database": name, "engine": engine, "work_class": kind}
    return PodLoad(**own, **sizes, throttled_share=0, enforced=enforced, classes={kind: load})


def trace(*pods, frames=12, cores=2):
    return trace_of([pods] * frames, cores)


def trace_of(frames, cores=2):
    def busy(pods):
        return sum(load.usage_cores for each in pods for load in each.classes.values())

    made = (
        Frame(time_s=10 * at, duration_s=10, cores=cores, busy_cores=busy(pods), pods=list(pods))
        for at, pods in enumerate(frames)
    )
    return gzip.compress("".join(f"{each.model_dump_json()}\n" for each in made).encode())


def predicted(*pods, **options):
    return headroom("node", trace(*pods, **options), 0, 3600, "rules")


ORDERS = pod("orders", "oltp", work(0.4, 0.002, 0.03))


def test_batch_work_that_yields_can_have_the_idle_cpus():
    found = predicted(ORDERS)
    assert found.more_cores == pytest.approx(1.6, rel=0.15)
    assert "Under Enforce" in found.sentence
    assert "batch work, until its CPUs are full" in found.sentence


def test_a_tighter_slo_for_reports_leaves_less():
    loose, tight = (
        predicted(ORDERS, pod("bi", "olap", work(0.2, 0.05, slo_s))) for slo_s in (30, 0.4)
    )
    assert 0.1 < tight.more_cores < 0.8 * loose.more_cores < 1.4
    assert "report work, until olap work misses its SLO" in tight.sentence


@pytest.mark.parametrize("since", [0, 12])
def test_a_switchback_says_nothing_of_the_node_under_enforce(since):
    late = work(0.45, 0.002, 0.03, 0.2)
    turns = [[pod("orders", "oltp", late, enforced=each)] for each in (True, True, False, False)]
    frames = [[ORDERS]] * 24 + turns * 12 + [[ORDERS]] * since
    assert headroom("node", trace_of(frames), 0, 3600, "rules") == predicted(ORDERS)


def test_a_cpu_limit_bounds_it():
    found = predicted(ORDERS, pod("etl", "background", work(0.3, 0.1, None), "generic", True, 0.5))
    assert found.more_cores == pytest.approx(0.2, abs=0.08)
    assert "CPU limit" in found.sentence


@pytest.mark.parametrize(
    ("pods", "frames", "why"),
    [
        ([ORDERS], 0, "less than a minute of trace"),
        ([pod("orders", "oltp", work(0.4, 0.002, None))], 12, "both an SLO and a known latency"),
        ([pod("orders", "oltp", work(0.4, 0.002, 0.03, 0.05))], 12, "orders is over its SLO"),
        ([ORDERS, pod("bi", "olap", work(1.6, 0.1, None))], 12, "its CPUs are full already"),
    ],
)
def test_it_says_why_it_cannot_predict(pods, frames, why):
    found = predicted(*pods, frames=frames)
    assert (found.more_cores, why in found.sentence) == (None, True)


def nodes(**traces):
    def read(node, *_):
        if traces[node] is None:
            raise Failure("its agent is away")
        return traces[node]

    return SimpleNamespace(pods=traces, trace=read)


def test_one_node_that_fails_does_not_hide_the_others():
    agents = nodes(away=None, damaged=b"junk", sound=trace(ORDERS))
    with predicting(agents, [], 0, 3600, 600) as answers:
        away, damaged, sound = answers
    assert "its agent is away" in away.sentence
    assert "not a whole gzip file" in damaged.sentence
    assert sound.more_cores > 1


def test_the_twin_is_stopped_when_its_time_is_up():
    began_s = time.monotonic()
    with predicting(
        nodes(**{f"n{i}": trace(ORDERS) for i in range(200)}), [], 0, 3600, 0.1
    ) as all_:
        assert all("--predict-for" in each.sentence for each in all_)
    assert time.monotonic() - began_s < 60


@pytest.mark.full
def test_the_twins_first_use_has_time_to_compile_it(tmp_path, monkeypatch, capfd):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    for said in (1, 0):
        with predicting(nodes(only=trace(ORDERS)), [], 0, 3600, 8) as (answer,):
            assert answer.more_cores > 1
        assert capfd.readouterr().err.count("Compiling the twin") == said


def test_an_agent_serves_no_more_of_its_trace_than_is_asked_for(tmp_path):
    archive = Archive(tmp_path, 1 << 20, 6400)
    for frame in read_trace(trace(ORDERS, frames=300)):
        archive.append(frame.model_dump_json().encode() + b"\n", frame.time_s + 10)
    times_s = {each.time_s for each in read_trace(b"".join(archive.read(1000, b"", 1500)))}
    assert times_s >= set(range(1000, 1500, 10))
    assert not times_s & set(range(1700, 2800, 10))
