"""The real agent beside the makers' own server, while that searches and builds an index."""

import os
from contextlib import suppress

import pytest

from dbsched_agent.linux import procfs
from testbed.harness import Testbed, policy_entry
from testbed.milvus import Milvus

pytestmark = pytest.mark.slow

UNTOUCHED = {
    ("Knowhere_Build", os.SCHED_OTHER, 19),
    ("Knowhere_Searc", os.SCHED_OTHER, 19),
    ("milvus", os.SCHED_OTHER, 0),
}


@pytest.fixture
def site(version, effort):
    with Testbed() as bed:
        db = bed.enter_context(Milvus(version, bed.node.add_pod("search").main))
        db.search_beside_a_build("products", effort)
        bed.add_agent_pod()
        fields = {"connection": {"port": db.port}, "slo": {"vector": {"p99": "32ms"}}}
        entry = policy_entry("search", "milvus", "vector", **fields)
        yield db, bed.enter_context(bed.agent({"mode": "Enforce", "databases": [entry]})).start()


def priorities(db):
    found = set()
    for tid in db.container.cgroup.tids():
        with suppress(*procfs.GONE):
            stat = procfs.stat(tid)
            found.add((stat.name[:14], stat.policy, os.getpriority(os.PRIO_PROCESS, tid)))
    return found


def while_searching(db, agent, probe, what):
    def search_and_probe():
        for _ in range(20):
            db.search("products")
        return probe(agent.live().pods[0].classes)

    return agent.wait_until(search_and_probe, what)


@pytest.mark.parametrize(("version", "effort"), [("2.3.5", 30_000)])
def test_a_build_is_background_and_goes_below_searches_that_have_its_nice(site):
    db, agent = site
    demoted = {each for each in UNTOUCHED if "Build" not in each[0]}
    demoted.add(("Knowhere_Build", os.SCHED_IDLE, 17))
    while_searching(db, agent, lambda _: priorities(db) == demoted, "the build to yield")
    latency = while_searching(db, agent, lambda work: work["vector"].latency, "a latency")
    assert latency.source == "milvus_proxy_sq_latency"
    assert 0.001 <= latency.p99_s < 5
    while_searching(
        db,
        agent,
        lambda work: work["background"].usage_cores > 2 * work["vector"].usage_cores,
        "the build's CPU to count as background",
    )
    assert not agent.live().problems
    assert agent.stop() == 0
    assert priorities(db) == UNTOUCHED


@pytest.mark.full
@pytest.mark.parametrize(("version", "effort"), [("2.2.16", 512)])  # The most that it allows.
def test_a_server_that_names_no_thread_has_its_latency_read_and_none_demoted(site):
    db, agent = site
    latency = while_searching(db, agent, lambda work: work["vector"].latency, "a latency")
    assert latency.source == "milvus_proxy_sq_latency"
    assert {each[1:] for each in priorities(db)} == {(os.SCHED_OTHER, 0)}
    assert not agent.live().problems
