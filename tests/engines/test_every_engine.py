"""What every engine must do, with the real agent beside a real server under load.

Each test begins with the heavy work demoted. Milvus and generic have no login, so for them a wrong
password must make no difference, and their one connection is that of each scrape.
"""

import os
import signal
import threading
import time
from contextlib import ExitStack, contextmanager, suppress

import psutil
import pytest

from dbsched_agent.linux import procfs
from testbed.cluster.kube import eventually
from testbed.harness import Testbed, policy_entry
from tests.engines.rigs import RIGS

pytestmark = pytest.mark.slow

WRONG = {"username": b"monitor", "password": b"not-the-password"}

FULL = {"mariadb": pytest.mark.full}
"""Its engine has another rig, and each takes most of a minute."""


class Site:
    def __init__(self, bed, rig_type):
        self.pod = bed.node.add_pod("db")
        self.rig = rig_type(self.pod, bed)
        bed.add_agent_pod()
        self.agent = bed.enter_context(bed.agent(self.policy()))
        bed.enter_context(self._load())

    def policy(self, slo="100ms", mode="Enforce"):
        rig, urgent = self.rig, self.rig.classes[0]
        fields = {"connection": {"secretName": "monitor", "port": rig.port}, **rig.fields()}
        entry = policy_entry("db", rig.engine, urgent, slo={urgent: {"p99": slo}}, **fields)
        return {"mode": mode, "databases": [entry]}

    def changed(self):
        """The threads that have anything but their own priority."""
        found = {}
        for tid in self.pod.main.cgroup.tids():
            with suppress(*procfs.GONE):
                stat, nice = procfs.stat(tid), os.getpriority(os.PRIO_PROCESS, tid)
                if stat.policy != os.SCHED_OTHER or nice not in self.rig.own_nices(stat.name):
                    found[tid] = stat.name, stat.policy, nice
        return found

    def demoted(self):
        return [tid for tid, (_, policy, _) in self.changed().items() if policy != os.SCHED_OTHER]

    def problems(self):
        return {each.reason: each.message for each in self.agent.live().problems}

    def connections(self):
        """The agent's own ends of those to the server."""
        own = psutil.Process(self.agent.process.pid).net_connections("tcp")
        return {each.laddr for each in own if each.raddr and each.raddr.port == self.rig.port}

    def await_enforcement(self):
        self.agent.wait_until(lambda: self.demoted() and not self.problems(), "a demotion")

    def signal_server(self, how):
        for tid in self.pod.main.cgroup.tids():
            with suppress(ProcessLookupError):
                os.kill(tid, how)

    @contextmanager
    def _load(self):
        done = threading.Event()

        def repeat(work):
            while not done.wait(0.01):
                try:
                    work()
                except Exception:  # The server is away, as the test intends.
                    done.wait(0.2)

        jobs = self.rig.urgent, *[self.rig.heavy] * 3
        clients = [threading.Thread(target=repeat, args=[job]) for job in jobs]
        with ExitStack() as exits:
            for client in clients:
                client.start()
                exits.callback(client.join)
            exits.callback(self.pod.main.kill_all)
            exits.callback(done.set)
            yield


@pytest.fixture(
    scope="module", params=[pytest.param(each, marks=FULL.get(each, ())) for each in RIGS]
)
def shared_site(request):
    with Testbed() as bed:
        yield Site(bed, RIGS[request.param])


@pytest.fixture
def site(shared_site):
    agent = shared_site.agent
    agent.set_policy(shared_site.policy())
    agent.set_secret("monitor", shared_site.rig.secret or {})
    if not agent.running:
        agent.start()
    shared_site.await_enforcement()
    return shared_site


def test_odd_names_class_the_right_work_and_break_no_report(site):
    urgent, heavy = site.rig.classes

    def is_classed():
        work = site.agent.live().pods[0].classes
        timed = work[urgent].latency and work[urgent].usage_cores
        return timed and heavy in work and work[heavy].usage_cores > work[urgent].usage_cores

    site.agent.wait_until(is_classed, "each class to have its own work")
    assert site.agent.samples()
    assert site.agent.audit()
    assert not site.problems()


def test_a_wrong_password_is_named_and_never_shown_and_nothing_is_demoted_unseen(site):
    site.agent.set_secret("monitor", WRONG)
    if site.rig.secret is None:
        site.agent.wait_ticks(3)
        assert site.demoted()
        assert not site.problems()
        return
    message = site.agent.wait_until(lambda: site.problems().get("WrongPassword"), "the refusal")
    assert "Secret monitor" in message
    site.agent.wait_until(lambda: not site.demoted(), "the demotions to end")
    shown = site.agent.output().encode() + site.agent.get("/live") + site.agent.get("/metrics")
    assert not any(login["password"] in shown for login in (WRONG, site.rig.secret))
    site.agent.set_secret("monitor", site.rig.secret)
    site.await_enforcement()


def test_there_is_one_connection_through_an_edit_and_none_once_it_is_switched_off(site):
    site.agent.set_policy(site.policy(slo="200ms"))
    seen, until_s = set(), time.monotonic() + 3
    while time.monotonic() < until_s:
        now = site.connections()
        assert len(now) <= 1
        seen |= now
        time.sleep(0.005)
    if site.rig.secret:
        assert len(seen) == 1
    site.agent.set_policy(site.policy(mode="Disabled"))
    site.agent.wait_until(lambda: not (site.connections() or site.changed()), "it to let go")


def test_a_server_that_hangs_is_reported_gets_no_more_connections_and_stalls_no_tick(site):
    most = 0

    def timed_out():
        nonlocal most
        most = max(most, len(site.connections()))
        return "Timeout" in site.problems()

    site.signal_server(signal.SIGSTOP)
    try:
        site.agent.wait_until(timed_out, "the timeout")
        site.agent.wait_ticks(2)
        assert timed_out()
        assert most == 1
        if site.rig.secret:
            assert site.agent.live().pods[0].sight == "blind"
            assert not site.demoted()
    finally:
        site.signal_server(signal.SIGCONT)
    site.await_enforcement()


def test_after_a_restart_the_new_server_is_seen_and_its_work_is_demoted(site):
    site.pod.restart()
    site.agent.sync_pods()
    site.rig.start_again()
    site.await_enforcement()
    assert not site.agent.metric("dbsched_outside_writes_total")


def test_when_the_agent_is_killed_every_thread_gets_its_own_priority_back(site):
    """It comes last, or the next test would have to wait for a new agent."""
    site.agent.stop(signal.SIGKILL)
    with suppress(TimeoutError):
        eventually(lambda: not site.changed(), "the supervisor to restore", timeout_s=20)
    assert not site.changed()
