"""The eight promises, kept by the real agent process on real cgroups.

The tests share one agent, since starting one takes seconds. Each leaves the pods as it found them.
"""

import gzip
import os
import signal
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from dbsched_api import bundle
from dbsched_api.live import Changes, read_history
from dbsched_api.trace import read_trace
from testbed.agent import DBSCHED, Agent
from testbed.postgres import Postgres
from tests.agent.harness import entry
from tests.agent.shop import REPORTS, UNTOUCHED, priority, spec

pytestmark = pytest.mark.slow

HOLD = "SELECT pg_advisory_lock({}), pg_sleep(900), 'card 4111'"


@pytest.fixture(scope="module")
def shared_agent(shop):
    with Agent(shop.node, spec()) as agent:
        yield agent


@pytest.fixture
def agent(shop, shared_agent):
    """Enforcing."""
    shared_agent.set_policy(spec())
    shared_agent.sync_pods()
    if not shared_agent.running:
        shared_agent.start()
    shared_agent.wait_until(shop.enforced, "weights and a demotion")
    return shared_agent


@contextmanager
def extra_pod(shop, name, **arguments):
    pod = shop.node.add_pod(name, **arguments)
    try:
        yield pod
    finally:
        shop.node.remove_pod(pod)


def test_1_shadow_is_the_default_and_changes_nothing(shop, shared_agent):
    if shared_agent.running:
        shared_agent.stop()
    written = len(shared_agent.audit())
    shared_agent.set_policy(spec(mode=None, model=None))

    def would_change():
        assert shop.restored()
        return any(pod.settings for pod in shared_agent.live().pods)

    shared_agent.start().wait_until(would_change, "a plan")
    assert shop.restored()
    assert len(shared_agent.audit()) == written
    assert shared_agent.live().model == bundle.digest_of(bundle.builtin())


def test_2_other_pods_and_the_tiers_are_untouched_and_the_managed_weigh_no_more(shop, agent):
    now = shop.settings()
    changed = {name for name in now if now[name] != shop.baseline.get(name)}
    assert changed <= {str(shop.orders.cgroup.path), str(shop.etl.cgroup.path), shop.report}

    baselines = {pod.uid: shop.baseline_weight(pod) for pod in (shop.orders, shop.etl)}
    weights = dict(baselines)
    for line in agent.audit():
        assert line["pod_uid"] != shop.bystander.uid
        if line["knob"] == "weight" and line["pod_uid"] in weights:
            weights[line["pod_uid"]] = int(line["new"])
            assert sum(weights.values()) <= sum(baselines.values()), "not even between two writes"
            assert weights[shop.orders.uid] >= baselines[shop.orders.uid]
    assert weights != baselines


def test_3_batch_work_gets_its_floor_while_transactions_want_everything(shop, agent):
    def squeezed():
        return shop.etl.cgroup.weight() < shop.baseline_weight(shop.etl) / 4

    agent.wait_until(squeezed, "the batch pod to be squeezed")
    before = {pod.name: pod.cgroup.usage_s() for pod in (shop.orders, shop.etl)}

    def used():
        used_s = {
            pod.name: pod.cgroup.usage_s() - before[pod.name] for pod in (shop.orders, shop.etl)
        }
        return used_s if sum(used_s.values()) > 1.5 else None

    used_s = agent.wait_until(used, "the pods to use some CPU")
    # The floor is 5%, and the kernel hands CPU out in slices.
    assert 0.035 < used_s["etl"] / sum(used_s.values()) < 0.25


def test_4_every_change_is_audited_and_undone_when_its_pod_is_deselected(shop, agent):
    change = Changes.model_validate_json(agent.get("/changes?pod=default/etl")).changes[-1]
    assert (change.target, change.revision) == (str(shop.etl.cgroup.path), agent.live().revision)
    assert change.reason
    agent.set_policy(spec() | {"databases": [entry("nothing", "oltp")]})
    agent.wait_until(shop.restored, "the pods to be restored")


def test_4_a_crash_is_undone_before_anything_else_is_loaded(shop, agent):
    shop.freeze_enforcing(agent)
    child = shop.fork_from_report()
    agent.crash()
    assert shop.enforced()
    assert priority(child) != UNTOUCHED

    agent.policy_file.write_text("spec: [")
    assert agent.start(wait=False).process.wait(60) == 1
    assert "policy.json: line 1: not valid YAML" in agent.output()
    assert shop.restored()


def test_4_sigterm_after_a_crash_and_a_restart_brings_back_the_first_originals(shop, agent):
    agent.crash()
    agent.start().wait_until(shop.enforced, "the new agent to enforce")
    assert agent.stop() == 0
    assert shop.restored()


def test_4_restore_works_beside_a_running_agent_and_holds_until_cleared(shop, agent):
    restore = [DBSCHED, "restore", "--state-dir", agent.state_dir]
    try:
        subprocess.run(restore, check=True, capture_output=True)
        assert shop.restored()
        agent.wait_ticks(2)
        assert shop.restored()
        assert agent.metric("dbsched_stopped", switch="restore") == 1
    finally:
        subprocess.run([*restore, "--clear"], check=True, capture_output=True)
    agent.wait_until(shop.enforced, "the agent to resume")


def test_5_a_reset_is_applied_again_and_a_persons_value_stands(shop, agent):
    with extra_pod(shop, "etl-2", labels={"app": "etl"}) as pod:
        baseline = pod.cgroup.weight()
        pod.spawn(["sleep", "900"])
        agent.sync_pods()
        agent.wait_until(lambda: pod.cgroup.weight() < baseline, "the new pod to be ranked")

        def write(weight, writer):
            # A write that lands between the agent's read and its own write cannot be seen by any
            # means, so this one is made just after a tick.
            agent.wait_ticks(1)
            pod.cgroup.set_weight(weight)
            seen = {"name": "dbsched_outside_writes_total", "writer": writer}
            agent.wait_until(lambda: agent.metric(**seen), f"a write by {writer} to be counted")

        write(baseline, "Reset")
        agent.wait_until(lambda: pod.cgroup.weight() < baseline, "the weight to be applied again")
        write(3 * baseline, "Person")
        assert [
            (each.reason, each.pod) for each in agent.live().problems if "Write" in each.reason
        ] == [("OutsideWrite", "default/etl-2")]
        agent.set_policy(spec("Disabled"))
        agent.wait_until(lambda: not agent.live().pods, "the agent to let go")
        assert pod.cgroup.weight() == 3 * baseline


def test_6_pods_exec_restart_and_terminate_as_they_would_without_us(shop, agent):
    exec_ = shop.orders.spawn(
        ["sh", "-c", "chrt --pid $$; nice"], stdout=subprocess.PIPE, text=True
    )
    shown = exec_.communicate()[0].split()
    assert "SCHED_OTHER" in shown
    assert int(shown[-1]) == UNTOUCHED[1]

    shop.orders.restart()
    shop.report = shop.start_work(shop.orders)
    agent.sync_pods()
    agent.wait_until(shop.enforced, "the new container's report to be demoted")
    try:
        shop.orders.terminating = True
        agent.sync_pods()
        agent.wait_until(lambda: priority(shop.report) == UNTOUCHED, "the demotion to be lifted")
    finally:
        shop.orders.terminating = False
    assert not [path for path in shop.orders.main.cgroup.path.iterdir() if path.is_dir()]


@contextmanager
def histogram_server():
    """Serves 100 more quick operations at each scrape, for as long as the event is set."""
    answering, scrapes = threading.Event(), []
    answering.set()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if not answering.is_set():
                return
            scrapes.append(100)
            lines = [f'work_bucket{{le="{edge}"}} {sum(scrapes)}\n' for edge in ("0.01", "+Inf")]
            self.send_response(200)
            self.end_headers()
            self.wfile.write("".join(lines).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        try:
            yield server.server_port, answering
        finally:
            server.shutdown()


def test_7_a_latency_source_that_falls_silent_is_unknown_and_not_zero(shop, agent):
    def p99_s():
        value = agent.metric("dbsched_latency_p99_seconds", database="orders")
        assert value != 0
        return value

    with histogram_server() as (port, answering):
        policy = spec()
        policy["databases"][0]["latency"] = [{"class": "oltp", "metric": "work", "port": port}]
        agent.set_policy(policy)
        agent.wait_until(p99_s, "a latency")
        answering.clear()
        agent.wait_until(lambda: p99_s() is None, "the latency to become unknown")
        assert agent.metric("dbsched_problems", database="orders")
        agent.wait_until(shop.enforced, "the pod to be ranked by its class all the same")


@pytest.fixture(scope="class")
def db(shop, shared_agent):
    with extra_pod(shop, "books") as pod, Postgres(container=pod.main) as db:
        shared_agent.set_secret("monitor", db.secret)
        # Reports are demoted only in a container where they take CPU from more urgent work.
        shop.start_work(pod)
        yield db


class TestWithPostgres:
    @pytest.fixture
    def session(self, agent, db):
        """Starts a statement in a session of its own, and returns its backend's pid."""
        fields = {"engine": "postgresql", "rules": [{"class": "olap", "user": "analyst"}, REPORTS]}
        fields["connection"] = {"secretName": "monitor", "port": db.port}
        agent.set_policy(spec("Enforce", entry("books", "oltp", **fields)))
        clients = []

        def start(user, statement):
            psql = [db.bin / "psql", "-XAtq", "-c", "SELECT pg_backend_pid()", "-c", statement]
            options = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
            clients.append(subprocess.Popen([*psql, db.url(user)], **options))
            return int(clients[-1].stdout.readline())

        yield start
        for client in clients:
            with client:
                client.kill()

    def test_a_lock_holder_is_lent_priority_and_a_hung_database_loses_only_its_own_demotions(
        self, shop, agent, db, session
    ):
        holder, idler = (session("analyst", HOLD.format(key)) for key in (1, 2))
        agent.wait_until(
            lambda: UNTOUCHED not in (priority(holder), priority(idler)), "two demotions"
        )
        session("app", HOLD.format(1))
        loan = {"target": str(holder), "reason": "Lend"}.items()
        agent.wait_until(lambda: any(loan <= line.items() for line in agent.audit()), "the loan")
        assert priority(holder)[0] == os.SCHED_OTHER

        agent.wait_until(lambda: priority(idler) != UNTOUCHED, "the other to stay demoted")
        ours = int(db.sql("SELECT pid FROM pg_stat_activity WHERE usename = 'monitor'"))
        os.kill(ours, signal.SIGSTOP)
        try:
            agent.wait_until(
                lambda: "blind" in {pod.sight for pod in agent.live().pods}, "no visibility"
            )
            assert priority(idler) == UNTOUCHED
            agent.wait_until(shop.enforced, "the other pods to stay as they were")
        finally:
            os.kill(ours, signal.SIGCONT)

    def test_8_one_connection_is_made_and_no_query_text_or_password_gets_out(
        self, agent, db, session
    ):
        waiter = [session("app", HOLD.format(3)) for _ in range(2)]

        def waits():
            return any(each.kind == "lock" and each.source in waiter for each in agent.live().edges)

        agent.wait_until(waits, "a lock chain")
        assert db.sql("SELECT count(*) FROM pg_stat_activity WHERE usename = 'monitor'") == "1"
        served = [agent.get(path) for path in ("/live", "/changes", "/metrics")]
        history, trace = agent.get("/history"), agent.get("/trace")
        db.sql("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename LIKE 'a%'")
        db.stop("smart")  # It waits for every session to end, ours included.
        db.start()

        assert "books" in {each.database for each in read_history(history)[-1].databases}
        assert "books" in {each.database for each in read_trace(trace)[-1].pods}
        kept = [path.read_bytes() for path in agent.state_dir.rglob("*") if path.is_file()]
        told = [*served, gzip.decompress(history + trace), *kept, agent.output().encode()]
        assert b"card 4111" not in b"".join(told)
        assert db.password.encode() not in b"".join(told)
