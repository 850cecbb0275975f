"""How PostgreSQL's sessions are classed as they go on, from rows made up and on virtual time."""

import pytest

from dbsched_agent.engines import Target
from dbsched_agent.engines.postgresql.backends import Backends
from dbsched_agent.engines.postgresql.classing import SHARED_FOR_S
from dbsched_agent.engines.postgresql.queries import Row, Statement
from dbsched_agent.engines.postgresql.sensed_view import SensedView
from dbsched_agent.engines.postgresql.sessions import (
    BLOCKERS_A_POLL,
    MEMORY_S,
    QUEUE_HEADS,
    Sessions,
)
from dbsched_agent.engines.postgresql.tally import Poll
from dbsched_agent.engines.session_engine import next_round_s
from dbsched_agent.engines.statements.suspects import Suspects
from dbsched_api.classes import WorkClass
from dbsched_control.snapshot import Activity, Visibility
from testbed.observed import entry
from tests.engines.builders import HOST, classes, pod_of, table, thread

BY_USER = {"class": "olap", "user": "analyst"}
BY_APPLICATION = {"class": "olap", "application": "report"}
BY_TIME = {"class": "olap", "cpuTimeOver": "2s"}


class Server:
    """Stands where the engine does. Every poll is a full refresh."""

    visibility, suspects = Visibility.LOCKS, Suspects()

    def __init__(self, *rules):
        self.threads, self.sessions, self.rows, self.cpu_s, self.now = (
            pod_of(),
            Sessions(),
            {},
            {},
            9.0,
        )
        self.backends = Backends(self.threads)
        self.backends.container, self.backends.cpu_s = "main", self.cpu_s.get
        spec = entry("postgresql", rules=rules, slo={"oltp": {"p99": "200ms"}})
        self.target = Target(spec, "10.0.0.2", self.threads, dict)
        self.view = SensedView(self, spec, connected=True)

    def set(self, pid, **fields):
        if pid not in self.rows:
            who = "app", "shop", "shop", "10.0.0.7"
            state = "idle", "Client", "ClientRead", False, None, None, None, Statement.OTHER
            self.rows[pid] = Row(pid, None, "client backend", self.now, *who, *state)
            self.threads.put(thread(pid, title="postgres: app shop 10.0.0.7(1) idle"))
        self.rows[pid] = self.rows[pid]._replace(**fields)

    def start(self, pid, statement=Statement.QUERY, **fields):
        times = dict.fromkeys(("transaction_at", "statement_at", "state_at"), self.now)
        running = {"state": "active", "wait_type": None, "wait_event": None}
        self.set(pid, statement=statement, **times | running | fields)

    def finish(self, pid, **fields):
        self.set(pid, state="idle", transaction_at=None, state_at=self.now, has_xid=False, **fields)

    def run_briefly(self, pid, statement=Statement.QUERY, times=1):
        for _ in range(times):
            self.start(pid, statement)
            self.finish(pid)
            self.poll()

    def burn(self, pid, cpu_s):
        self.cpu_s.setdefault(pid, 100.0)
        self.poll()
        self.cpu_s[pid] += cpu_s
        return self.poll(cpu_s)

    def poll(self, after_s=0.1):
        self.now += after_s
        updates = self.sessions.update(self.rows.values(), set(self.sessions.by_pid), self.now)
        self.backends.meter(self.sessions)
        self.view.take(Poll(updates, self.now, after_s, 0.0, 0))
        return classes(self.view)


def test_a_session_that_has_written_stays_a_writer_between_its_transactions():
    server = Server(BY_USER)
    server.start(5, user="analyst")
    assert server.poll() == {5: "olap reader"}
    server.set(5, has_xid=True)
    assert server.poll() == {5: "olap writer"}
    server.finish(5)
    assert server.poll(MEMORY_S - 1) == {5: "olap writer"}
    assert server.poll(2) == {5: "olap reader"}


def test_a_write_that_fell_between_two_polls_is_still_noticed():
    server = Server(BY_USER)
    server.set(5, user="analyst")
    server.run_briefly(5, Statement.WRITE)
    assert server.poll() == {5: "olap writer"}


def test_cpu_time_classes_one_statement_and_waiting_never_counts():
    server = Server(BY_TIME)
    server.start(5)
    assert server.burn(5, 1.5) == {5: "oltp writer"}
    assert server.poll(600) == {5: "oltp writer"}
    assert server.burn(5, 1) == {5: "olap writer"}
    server.start(5)
    assert server.burn(5, 1.5) == {5: "oltp writer"}
    assert server.burn(5, 1) == {5: "olap writer"}
    server.finish(5)
    assert server.poll() == {5: "oltp writer"}


def test_a_parallel_worker_spends_for_its_leader_and_shares_its_fate():
    server = Server(BY_TIME)
    server.start(5)
    server.start(6, backend_type="parallel worker", leader=5)
    assert server.burn(6, 3) == {5: "olap writer", 6: "olap writer"}
    assert table(server.view)[HOST + 6].leader == HOST + 5


def test_a_session_known_for_reports_is_not_timed_as_a_slow_transaction():
    server = Server(BY_TIME)
    server.start(5)
    server.burn(5, 3)
    before = server.view.counts()[WorkClass.OLTP]
    server.start(5)
    for _ in range(10):
        server.poll()
    assert server.view.counts()[WorkClass.OLTP] == before
    server.start(6)
    for _ in range(10):
        server.poll()
    assert server.view.counts()[WorkClass.OLTP].violations == before.violations + 1


@pytest.mark.parametrize(("statement", "times"), [(Statement.QUERY, 3), (Statement.WRITE, 1)])
def test_alternating_reports_and_transactions_fixes_a_session_and_its_siblings(statement, times):
    server = Server(BY_TIME)
    for pid, address in ((5, "10.0.0.7"), (6, "10.0.0.7"), (7, "10.0.0.8")):
        server.start(pid, address=address)
        server.burn(pid, 3)
    server.finish(5)
    server.poll()
    server.run_briefly(5, statement, times)
    server.start(5)
    assert server.burn(5, 3) == {5: "olap fixed", 6: "olap fixed", 7: "olap writer"}
    server.finish(5)
    assert server.poll(SHARED_FOR_S - 1)[6] == "olap fixed"
    assert server.poll(2)[6] == "olap writer"


def test_settings_between_reports_are_not_transactions():
    server = Server(BY_TIME)
    server.set(5)
    server.run_briefly(5, Statement.OTHER, times=10)
    server.start(5)
    assert server.burn(5, 3) == {5: "olap writer"}


def test_a_connection_that_changes_hands_fixes_its_whole_pool_even_while_idle():
    server = Server(BY_APPLICATION)
    server.start(5, application="report")
    server.start(6, application="report")
    assert server.poll() == {5: "olap reader", 6: "olap reader"}
    server.set(5, application="shop")
    updates = server.sessions.update([server.rows[5]], (), server.now)
    server.view.take(Poll(updates, server.now, 0.1, 0.0, None))
    assert classes(server.view) == {5: "oltp fixed", 6: "olap fixed"}


def test_being_named_after_connecting_or_renamed_within_a_class_is_no_change_of_hands():
    server = Server({"class": "olap", "application": "report*"})
    for application in ("", "report", *(f"report {number}" for number in range(50))):
        server.set(5, application=application)
        found = server.poll()
    assert found == {5: "olap reader"}
    assert len(server.sessions.by_pid[5].former_applications) <= 8


def test_a_limit_on_cpu_time_has_matched_once_its_names_do():
    server = Server(BY_TIME | {"user": "nobody"}, BY_TIME, BY_APPLICATION, BY_USER)
    server.start(5, user="analyst")
    server.poll()
    assert server.view.matched_rules == {1, 3}


def test_a_search_session_stays_vector_through_its_begin_and_commit():
    server = Server()
    server.set(5)
    for statement in [Statement.SEARCH, Statement.COMMIT, Statement.OTHER] * 4:
        server.run_briefly(5, statement)
        assert server.poll() == {5: "vector writer"}


@pytest.mark.parametrize(
    "fields",
    [
        {"backend_type": "walsender"},
        {"backend_type": "logical replication apply worker", "leader": 9},
        {"backend_type": "some extension's worker"},
        {"backend_type": "parallel worker", "leader": 404},
        {"application": "Patroni heartbeat", "local_superuser": True},
        {"application": "cnpg-instance-manager", "local_superuser": True},
        {"application": "repmgr", "user": "repmgr"},
        {"state": "disabled"},
    ],
)
def test_no_rule_reaches_replication_failover_agents_or_the_unknown(fields):
    server = Server({"class": "background", "user": "*"})
    server.start(5, **fields)
    assert server.poll() == {}


def test_a_client_cannot_shake_off_its_users_rule_by_moving_between_rules_for_reports():
    server = Server({"class": "background", "application": "etl"}, BY_USER)
    for application in ("etl", "report"):
        server.start(5, user="analyst", application=application)
        found = server.poll()
    assert found == {5: "olap reader"}


@pytest.mark.parametrize(
    "wait",
    [
        {"wait_type": "Timeout", "wait_event": "PgSleep"},
        {"wait_type": "IPC", "wait_event": "SafeSnapshot"},
        {"wait_type": "Client", "wait_event": "ClientRead"},
        {"wait_type": "Client", "wait_event": "ClientWrite"},
        {"state": "idle in transaction"},
    ],
)
def test_a_transaction_is_timed_from_the_end_of_a_wait_that_its_client_chose(wait):
    server = Server()
    server.start(5, **wait)
    for _ in range(1200):
        server.poll()
    before = server.view.counts()[WorkClass.OLTP].violations
    server.set(5, state="active", wait_type="Lock", wait_event="tuple")
    for _ in range(5):
        server.poll()
    assert 0.3 < server.view.latency()[WorkClass.OLTP].p99_s < 1.5
    assert server.view.counts()[WorkClass.OLTP].violations == before + 1


def test_replay_that_stays_on_a_lightweight_lock_waits_for_every_transaction():
    server = Server()
    server.start(5)
    server.set(6)
    server.set(2, backend_type="startup", wait_type="LWLock", wait_event="BufferContent")
    server.poll()
    assert server.sessions.blocks() == []
    server.poll()
    assert server.sessions.blocks() == [(2, 5)]


def test_a_vacuum_against_wraparound_is_never_demoted():
    server = Server()
    server.start(5, Statement.MAINTENANCE, backend_type="autovacuum worker")
    assert server.poll() == {5: "background writer"}
    server.start(5, Statement.WRAPAROUND)
    assert server.poll() == {5: "background fixed"}


@pytest.mark.parametrize(
    ("kind", "event", "activity"),
    [
        ("LWLock", "WALWrite", Activity.LOG_WAIT),
        ("IO", "WALWrite", Activity.IO_WAIT),
        ("LWLock", "LockManager", Activity.LWLOCK_WAIT),
        ("BufferPin", "BufferPin", Activity.LWLOCK_WAIT),
        ("IPC", "BufferIo", Activity.LWLOCK_WAIT),
        ("Lock", "tuple", Activity.LOCK_WAIT),
        ("Timeout", "PgSleep", Activity.ACTIVE),
    ],
)
def test_wait_events_become_activities(kind, event, activity):
    server = Server()
    server.start(5, wait_type=kind, wait_event=event, statement_at=server.now - 1)
    server.poll()
    assert table(server.view)[HOST + 5].activity is activity


def test_a_young_statement_on_a_lightweight_lock_is_still_at_work():
    server = Server()
    server.start(5, wait_type="LWLock", wait_event="BufferContent")
    server.poll(after_s=0.01)
    assert table(server.view)[HOST + 5].activity is Activity.ACTIVE
    server.poll(after_s=0.1)
    assert table(server.view)[HOST + 5].activity is Activity.LWLOCK_WAIT


def test_blockers_lose_zero_duplicates_and_the_waiter_but_keep_a_cycle():
    server = Server()
    for pid in (5, 6):
        server.start(pid, wait_type="Lock")
    server.poll()
    server.sessions.note_blockers(5, [6, 0, 6, 5])
    server.sessions.note_blockers(6, [5, 404])
    assert (server.view.labels().blocks - HOST).tolist() == [[5, 6], [6, 5]]
    server.start(5, wait_type="Lock")
    server.poll()
    assert (server.view.labels().blocks - HOST).tolist() == [[6, 5]]


def test_a_long_queue_is_asked_about_a_few_at_a_time_and_its_head_first():
    server, asked = Server(), []
    for pid in range(10, 50):
        server.start(pid, wait_type="Lock", wait_event="tuple" if pid < 49 else "transactionid")
    for _ in range(3):
        server.poll()
        waiters = server.sessions.waiters_to_ask_about()
        assert len(waiters) == BLOCKERS_A_POLL
        for pid in waiters:
            server.sessions.note_blockers(pid, [9])
        asked += waiters
    assert (asked[0], set(asked)) == (49, set(range(10, 50)))


def test_a_pile_up_keeps_few_pairs_and_still_leads_every_waiter_to_the_holder():
    server = Server()
    server.start(9)
    for pid in range(10, 210):
        server.now += 0.001
        server.start(pid, wait_type="Lock", wait_event="transactionid" if pid == 10 else "tuple")
    server.poll()
    for pid in range(10, 210):
        server.sessions.note_blockers(pid, range(10, pid) or [9])
    blocks = set(server.sessions.blocks())
    assert blocks >= {(10, 9), *((pid, 10) for pid in range(11, 210))}
    assert len(blocks) <= 200 * QUEUE_HEADS


def test_a_reused_pid_inherits_nothing_and_an_ended_session_leaves_nothing():
    server = Server(BY_USER)
    server.start(5, user="analyst", has_xid=True)
    server.poll()
    server.start(5, started_at=server.now, has_xid=False)
    assert server.poll() == {5: "olap reader"}
    del server.rows[5]
    assert server.poll() == server.sessions.by_pid == server.view._clients == {}


def test_without_visibility_nothing_may_be_demoted_and_no_wait_is_believed():
    server = Server({"class": "olap", "user": "app"})
    server.start(5, wait_type="Lock")
    server.start(6)
    server.poll()
    server.sessions.note_blockers(5, [6])
    server.visibility = Visibility.BLIND
    assert classes(server.view) == {5: "olap fixed", 6: "olap fixed"}
    assert (server.view.labels().visibility, len(server.view.labels().blocks)) == (
        Visibility.BLIND,
        0,
    )


def test_quiet_servers_are_polled_together_at_every_phase_of_a_cpu_limit(monkeypatch):
    monkeypatch.setattr("dbsched_agent.engines.session_engine.SLOWEST_POLL_S", 0.5)
    rounds_s = [next_round_s(1e6)]
    for _ in range(100):
        rounds_s.append(next_round_s(rounds_s[-1]))
        assert next_round_s(rounds_s[-2] + 0.2) == rounds_s[-1]
        assert 0.4 < rounds_s[-1] - rounds_s[-2] < 0.6
    assert {int(each * 100) % 10 for each in rounds_s} == set(range(10))
