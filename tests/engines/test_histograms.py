"""Latency from Prometheus histograms, and from pages in the format that Milvus documents."""

import asyncio
import gzip
import itertools
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest
from aiohttp import web
from prometheus_client import CollectorRegistry, Histogram, generate_latest

from dbsched_agent.engines.distribution import Distribution
from dbsched_agent.engines.latency import MeasuredLatency
from dbsched_api.classes import WorkClass
from testbed.observed import entry
from tests.engines.builders import classes, engine_of, pod_of, problem, thread
from tests.waiting import until

OLTP, VECTOR = WorkClass.OLTP, WorkClass.VECTOR
GZIP = {"Content-Encoding": "gzip"}


def counts(view):
    """Operations and violations."""
    return {kind: each[:2] for kind, each in view.counts().items()}


@pytest.fixture
async def pod():
    """A metrics port. `answer` replaces what it serves."""
    state = SimpleNamespace(registry=CollectorRegistry(), answer=None, paths=[], engines=[])

    async def serve(request):
        state.paths.append(request.path)
        if state.answer:
            return await state.answer()
        return web.Response(body=generate_latest(state.registry))

    def observe(spec, threads=()):
        state.engines.append(engine_of(spec, pod_of(*threads)))
        return state.engines[-1], state.engines[-1].view(spec)

    runner = web.ServerRunner(web.Server(serve, handler_cancellation=True))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    state.port, state.observe = runner.addresses[0][1], observe
    yield state
    for engine in state.engines:
        await engine.close()
    await runner.cleanup()


def requests(pod):
    buckets = (0.01, 0.05, 0.1, 1)
    histogram = Histogram("op_seconds", "", ["kind"], registry=pod.registry, buckets=buckets)
    histogram.labels("read").observe(0.5)
    source = {"class": "oltp", "metric": "op_seconds", "port": pod.port, "labels": {"kind": "read"}}
    return histogram, entry("generic", latency=[source], slo={"oltp": {"p99": "50ms"}})


async def test_only_new_operations_of_the_selected_series_count(pod):
    histogram, spec = requests(pod)
    engine, view = pod.observe(spec)
    await until(lambda: not view.stale())
    assert view.latency() == {}
    for duration_s in [0.005] * 196 + [0.07] * 4:
        histogram.labels("read").observe(duration_s)
        histogram.labels('wri"te} 9').observe(5)
    figure = (await until(view.latency))[OLTP]
    assert counts(view) == {OLTP: (200, 4)}
    assert figure.p99_s == pytest.approx(0.075, rel=0.1)
    assert (figure.violation_rate, figure.source) == (pytest.approx(0.02), "op_seconds")
    assert engine.problem is None


async def test_a_source_that_hangs_goes_stale_and_never_reads_as_healthy(pod, monkeypatch):
    """A hung exporter gave no samples, and alerts stayed silent (paradedb/charts PR 207)."""
    histogram, spec = requests(pod)
    engine, view = pod.observe(spec)
    await until(lambda: not view.stale())
    histogram.labels("read").observe(0.001)
    await until(view.latency)
    monkeypatch.setattr("dbsched_agent.engines.web.TIMEOUT_S", 0.1)
    monkeypatch.setattr(view.histograms[0][1], "_fresh_for_s", 0.1)
    pod.answer = asyncio.Event().wait
    assert "NetworkPolicy" in await problem(engine, "Timeout")
    await until(view.stale)
    assert (view.latency(), counts(view)) == ({}, {OLTP: (1, 0)})


@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        ({"text": "up 1\n"}, "HistogramMissing"),
        ({"text": 'op_seconds_bucket{kind="read"} 1\n'}, "BadHistogram"),
        ({"text": 'op_seconds_bucket{kind="read",le="1"} NaN\n'}, "BadHistogram"),
        ({"text": 'op_seconds_bucket{kind="read",le="NaN"} 1\n'}, "BadHistogram"),
        ({"text": 'op_seconds_bucket{kind="read",le="+Inf"} 1\n'}, "BadHistogram"),
        ({"text": 'op_seconds_count{kind="read"} 1\n'}, "HistogramMissing"),
        ({"text": "up 1\n", "headers": GZIP}, "Unreachable"),
        ({"body": gzip.compress(bytes(17 * 2**20)), "headers": GZIP}, "AnswerTooLarge"),
        ({"text": f'op_seconds_bucket{{q="{"x" * 2**20}",le="1"}} 1\n'}, "AnswerTooLarge"),
        ({"status": 302, "headers": {"Location": "/elsewhere"}}, "BadHistogram"),
        ({"text": 'op_seconds_bucket{le="1"} 1\n' * 20_001}, "AnswerTooLarge"),
        ({"body": bytes(17 * 2**20)}, "AnswerTooLarge"),
    ],
)
async def test_a_bad_page_is_a_problem_and_gives_no_latency(pod, answer, reason):
    pod.answer = lambda: asyncio.sleep(0, web.Response(**answer))
    engine, view = pod.observe(requests(pod)[1])
    await problem(engine, reason)
    assert (view.stale(), set(pod.paths)) == ({OLTP}, {"/metrics"})


@pytest.mark.parametrize("row", ['["a","b","c",0,-1,[],[]]', '["a","b","c",0,"1",[[]],[]]', "7"])
async def test_rows_that_clickhouse_would_not_send_are_refused(pod, row):
    pod.answer = lambda: asyncio.sleep(0, web.Response(text=row))
    spec = entry("clickhouse", connection={"secretName": "monitor", "port": pod.port})
    pod.engines.append(engine_of(spec, pod_of(), {"username": b"a", "password": b"b"}))
    await problem(pod.engines[-1], "NotThisServer")


async def test_neither_a_redirect_nor_a_proxy_takes_a_request_elsewhere(pod, monkeypatch):
    visits = []
    async with await asyncio.start_server(lambda *_: visits.append(1), "127.0.0.1", 0) as other:
        elsewhere = f"http://127.0.0.1:{other.sockets[0].getsockname()[1]}/"
        monkeypatch.setenv("http_proxy", elsewhere)
        monkeypatch.setenv("no_proxy", "")
        moved = {"status": 307, "headers": {"Location": elsewhere}}
        pod.answer = lambda: asyncio.sleep(0, web.Response(**moved))
        engine, _view = pod.observe(requests(pod)[1])
        await problem(engine, "BadHistogram")
        spec = entry("clickhouse", connection={"secretName": "monitor", "port": pod.port})
        pod.engines.append(engine_of(spec, pod_of(), {"username": b"a", "password": b"b"}))
        await problem(pod.engines[-1], "NotThisServer")
    assert not visits


def lines(counts, labels="", metric="op"):
    return "".join(f'{metric}_bucket{{{labels}le="{le}"}} {n}\n' for le, n in counts.items())


async def scraped(pod, pages, slo="50ms", **source):
    """The engine and its view, after each page has been read in turn."""
    source = {"class": "oltp", "metric": "op", "port": pod.port, **source}
    waiting = list(pages)

    async def answer():
        page = waiting.pop(0) if len(waiting) > 1 else waiting[0]
        return web.Response(body=page.encode(errors="surrogateescape"))

    pod.answer = answer
    engine, view = pod.observe(entry("generic", latency=[source], slo={"oltp": {"p99": slo}}))
    await until(lambda: len(pod.paths) > len(pages))
    return engine, view


def ranges(*counts):
    names = "4.642e-03...5.275e-03", "8.799e-02...1.000e-01"
    pairs = zip(names, counts, strict=False)
    return "".join(f'op_bucket{{vmrange="{name}"}} {n}\n' for name, n in pairs)


PAST = {0.005: 10**6, "+Inf": 10**6}
AS_EXPORTERS_WRITE = {
    "a bucket gained": [lines(PAST), lines({0.005: 1000999, 0.1: 1001000, "+Inf": 1001000})],
    "a lower one gained": [
        lines({0.1: 10**6, "+Inf": 10**6}),
        lines({0.005: 999, 0.1: 1001000, "+Inf": 1001000}),
    ],
    "no last bucket": [
        lines({0.005: 10**6}) + "op_count 1000000\n",
        lines({0.005: 1000999, 0.1: 1000999}) + "op_count 1.001e+06\n",
    ],
    "no bucket yet": ["op_count 0\n", lines({0.005: 999, 0.1: 1000})],
    "ranges": [ranges(10**6), ranges(1000999, 1)],
    "edges redrawn": [
        lines(PAST),
        lines({0.002: 400000, 0.008: 10**6, "+Inf": 10**6}),
        lines({0.002: 400000, 0.008: 1000999, 0.1: 1001000}),
    ],
    "odd edges": [
        lines({"-Inf": 0, -1: 0, 0: 0, "5e-3": 0, "1.7976931348623157E308": 0}),
        lines({"1.7976931348623157E308": 1000, "0.0050": 999, "0.0": 0, -1: 0, 0.1: 999}),
    ],
    "a reset": [lines(PAST), lines({0.005: 999, 0.1: 1000, "+Inf": 1000})],
    "a count that slips": [
        lines({0.005: 1000001, "+Inf": 1000001}),
        lines(PAST),
        lines({0.005: 1000999, 0.1: 1001000, "+Inf": 1001000}),
    ],
    "a series born": [lines(PAST), lines(PAST) + lines({0.005: 999, 0.1: 1000}, 'kind="new",')],
    "a series that returns": [
        lines(PAST) + lines(PAST, 'worker="2",'),
        lines(PAST),
        lines({0.005: 1000999, 0.1: 1001000, "+Inf": 1001000}) + lines(PAST, 'worker="2",'),
    ],
    "blanks, exemplars and timestamps": [
        'op_bucket{a="\udcff",path="/a} \\"b\\",le=\\"9\\"",le="0.005"} 0\n',
        'op_bucket{a="\udcff",path="/a} \\"b\\",le=\\"9\\"",le="0.005",} 999 # {id="7"} 0.4\r\n'
        ' op_bucket { le = "0.1", path="/a} \\"b\\",le=\\"9\\"", a="\udcff" }\t1000.0 1700000000',
    ],
}


@pytest.mark.parametrize("case", AS_EXPORTERS_WRITE)
async def test_a_thousand_quick_operations_read_the_same_however_they_are_written(pod, case):
    engine, view = await scraped(pod, AS_EXPORTERS_WRITE[case], slo="10ms")
    assert (counts(view), engine.problem) == ({OLTP: (1000, 1)}, None)
    assert 0.004 < view.latency()[OLTP].p99_s < 0.008


@pytest.mark.parametrize(
    ("source", "five_ms"),
    [
        ({"unit": "nanoseconds"}, 5e6),
        ({"unit": "microseconds"}, 5000),
        ({"unit": "minutes"}, 0.005 / 60),
        ({"metric": "op_milliseconds"}, 5),
        ({"metric": "op_ms", "unit": "microseconds"}, 5000),
        ({"metric": "op_seconds_us"}, 0.005),
    ],
)
async def test_the_unit_is_the_one_given_or_the_one_that_ends_the_name(pod, source, five_ms):
    pages = [lines({five_ms: n}, metric=source.get("metric", "op")) for n in (0, 100)]
    _, view = await scraped(pod, pages, **source)
    assert view.latency()[OLTP].p99_s == pytest.approx(0.005, rel=0.1)


async def test_a_bucket_that_straddles_the_slo_is_shared_as_the_p99_shares_it(pod):
    _, view = await scraped(pod, [lines({0.04: 0, 0.08: n}) for n in (0, 100)])
    assert counts(view) == {OLTP: (100, 75)}


async def test_operations_past_the_last_edge_are_never_within_the_slo(pod):
    engine, view = await scraped(pod, [lines({0.01: 0, "+Inf": n}) for n in (0, 100)])
    assert (counts(view), engine.problem.reason) == ({OLTP: (100, 100)}, "SloPastBuckets")
    assert view.latency()[OLTP].p99_s > 0.05


async def test_a_bad_histogram_leaves_the_others_on_its_page_alone(pod):
    def page():
        return lines({1: "NaN"}, metric="bad") + lines({0.005: len(pod.paths)})

    pod.answer = lambda: asyncio.sleep(0, web.Response(text=page()))
    sources = [{"class": "olap", "metric": "bad"}, {"class": "oltp", "metric": "op"}]
    latency = [each | {"port": pod.port} for each in sources]
    engine, view = pod.observe(entry("generic", latency=latency))
    await problem(engine, "BadHistogram")
    assert (await until(view.latency)).keys() == {OLTP}


@pytest.mark.parametrize(
    ("metric", "series", "reason"),
    [("other", 3900, None), ("op", 3900, "AnswerTooLarge"), ("op", 200, "LabelsChanging")],
)
async def test_large_pages_and_changing_labels_cost_little_memory(
    pod, monkeypatch, metric, series, reason
):
    """Four pods, whose every line is 4 kB long and never seen again."""
    monkeypatch.setattr("dbsched_agent.engines.web.TIMEOUT_S", 60)
    serial = itertools.count()

    async def page():
        yield lines({0.005: len(pod.paths)}).encode()
        for _ in range(series):
            yield lines({1: 1}, f'query="{next(serial):04000}",', metric).encode()

    pod.answer = lambda: asyncio.sleep(0, web.Response(body=page()))
    spec = entry("generic", latency=[{"class": "oltp", "metric": "op", "port": pod.port}])
    tracemalloc.start()
    try:
        observed = [pod.observe(spec) for _ in range(4)]
        await until(lambda: len(pod.paths) > (40 if series < 1000 else 12))
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 12 * 2**20
    for engine, view in observed:
        await (problem(engine, reason) if reason else until(view.latency))


async def test_series_that_vanish_for_a_scrape_do_not_bring_their_past_back(pod):
    histogram, spec = requests(pod)
    engine, view = pod.observe(spec)
    await until(lambda: not view.stale())
    pod.answer = lambda: asyncio.sleep(0, web.Response(text="up 0\n"))
    await problem(engine, "HistogramMissing")
    pod.answer = None
    await until(lambda: not engine.problem)
    histogram.labels("read").observe(0.001)
    await until(view.latency)
    assert counts(view) == {OLTP: (1, 0)}


async def test_scraping_ends_with_the_last_view(pod):
    engine, view = pod.observe(requests(pod)[1])
    await until(lambda: pod.paths)
    del view
    await until(lambda: not engine._tasks)


def test_a_busy_class_forgets_in_seconds_and_a_quiet_one_in_a_minute():
    def batch(now_s, duration_s, count):
        operations = Distribution(np.array([duration_s]), np.array([count]))
        return now_s, 1, operations

    def p99_after(fast_per_s, seconds):
        window = MeasuredLatency("test", None, fresh_for_s=5)
        window.add(*batch(0, 2, 500))
        for now_s in range(1, seconds + 1):
            window.add(*batch(now_s, 0.005, fast_per_s))
        return window.latency(seconds).p99_s

    assert p99_after(100, 2) < 0.01 < 1 < p99_after(1, 59)
    assert p99_after(1, 60) < 0.01


def milvus(component, *names):
    title = f"/milvus/bin/milvus run {component}"
    threads = (
        thread(tid, name, title, process=2) for tid, name in enumerate(["milvus", *names], 2)
    )
    return [thread(1, "tini", f"/tini -- milvus run {component}"), *threads]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        # As a live 2.3 has them.
        ("Knowhere_Search", "vector reader"),
        ("Knowhere_Build0", "background reader"),
        # From the sources of Knowhere and Milvus 2.4 to 2.6.
        ("knowhere_search12", "vector reader"),
        ("knowhere_fetch0", "vector reader"),
        ("knowhere_build12", "background reader"),
        ("MILVUS_FUTURE_CPU_3", "vector reader"),
        ("MILVUS_CPU_3", "vector reader"),
        ("MILVUS_SEARCH_3", "vector reader"),
        ("MILVUS_PREFETCH_3", "vector reader"),
        ("CGO_SQ", "vector fixed"),
        ("MILVUS_LOAD_3", "background fixed"),
        ("MILVUS_ASYNC_LOAD_3", "background fixed"),
        ("HIGH_SEGC_POOL", "background fixed"),
        ("CGO_LOAD", "background fixed"),
        *((name, None) for name in ("milvus", "CGO_DYN", "MILVUS_FL_WR", "jemalloc_bg_thd")),
    ],
)
async def test_milvus_threads_are_classed_by_their_pools(pod, name, expected):
    spec = entry("milvus", connection={"port": pod.port})
    assert classes(pod.observe(spec, milvus("standalone", name[:15]))[1]).get(3) == expected


@pytest.mark.parametrize("component", ["querynode", "streamingnode"])
async def test_a_milvus_node_that_searches_never_demotes_what_its_searches_wait_for(pod, component):
    spec = entry("milvus", connection={"port": pod.port})
    threads = milvus(component, "knowhere_build0")
    assert classes(pod.observe(spec, threads)[1]) == {2: "vector fixed", 3: "background fixed"}


async def test_no_rule_demotes_gos_threads_and_an_index_node_has_no_latency(pod):
    spec = entry("milvus", rules=[{"class": "olap", "threadName": "CGO*"}])
    engine, view = pod.observe(spec, milvus("indexnode", "CGO_DYN"))
    assert classes(view) == {2: "background fixed", 3: "olap fixed"}
    await until(lambda: not engine._tasks)
    assert view.stale() == set()
    assert "generic" in await problem(pod.observe(spec, [thread(1, "etcd")])[0], "NotThisServer")


@pytest.mark.parametrize(
    ("component", "metric", "labels", "ignored"),
    [
        ("proxy", "milvus_proxy_sq_latency", 'collection_name="c",db_name="default"', None),
        ("querynode", "milvus_querynode_sq_req_latency", 'scope="FromLeader"', 'scope="OnLeader"'),
        (
            "streamingnode",
            "milvus_querynode_sq_req_latency",
            'scope="OnLeader"',
            'scope="FromLeader"',
        ),
    ],
)
async def test_milvus_latency_is_read_in_milliseconds(pod, component, metric, labels, ignored):
    searches_ms = []

    async def page():
        return web.Response(
            text="".join(
                f'{metric}_bucket{{node_id="1",query_type="search",{series},le="{edge}"}} '
                f"{sum(each <= float(edge) for each in searches_ms):g}\n"
                for series in filter(None, (labels, ignored))
                for edge in (*(2**power for power in range(17)), "1.31072e+05", "+Inf")
            )
        )

    pod.answer = page
    spec = entry("milvus", connection={"port": pod.port}, slo={"vector": {"p99": "128ms"}})
    _, view = pod.observe(spec, milvus(component))
    await until(lambda: view.counts() and not view.stale())
    searches_ms += [3] * 95 + [200] * 5
    assert 0.128 < (await until(view.latency))[VECTOR].p99_s < 0.256
    assert counts(view) == {VECTOR: (100, 5)}
