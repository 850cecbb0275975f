"""What the engine makes of events and polls, with no server."""

from types import SimpleNamespace

import pytest

from dbsched_agent.budget import Budget
from dbsched_agent.engines.mysql.locks import MOST_WAITERS, LockChains
from dbsched_agent.engines.mysql.queries import MYSQL, Row
from dbsched_agent.engines.mysql.statements import MysqlStatements
from dbsched_agent.linux.bpf.requests import COMMITTED, END, EXITED, MARK, Event
from dbsched_control.snapshot import DemotionLimit


def event(kind, tid, cpu_ms=3, flags=0):
    cpu_ns = cpu_ms * 10**6
    return Event(kind, flags, 1, tid, cpu_ns, cpu_ns, 1, cpu_ns, cpu_ns, 0, 0, 0, 0, b"")


def row(tid, command="Query", state="updating"):
    return Row(tid, tid, "app", "shop", command, state, 0.01, 0, b"UPDATE t", None, None, None)


@pytest.fixture
def statements():
    threads = SimpleNamespace(by_tid=dict.fromkeys(range(1000)), cpu_s=lambda tid: 0.0)
    return MysqlStatements(threads, "main")


@pytest.mark.parametrize(
    ("shown", "is_statement"),
    [(row(7), True), (row(7, "Binlog Dump"), False), (None, False)],
    ids=["a client", "a replica's stream", "the receiver of its acknowledgements"],
)
def test_only_what_a_poll_shows_to_be_a_clients_can_turn_slow(statements, shown, is_statement):
    statements.mark(first := event(MARK, 7))
    statements.name(first, shown)
    assert bool(statements.mark(event(MARK, 7, cpu_ms=60))) is is_statement
    assert (7 in statements.running) is is_statement


def test_nothing_is_kept_of_threads_that_have_gone_even_if_no_poll_ever_comes(statements):
    for tid in range(1000):
        statements.mark(event(MARK, tid))
        statements.end(event(END, tid, flags=COMMITTED))
        statements.end(event(END, tid, flags=EXITED))
    statements.settle(0.02, 0.02)
    statements.start_afresh()
    assert not any(
        each for each in vars(statements).values() if isinstance(each, dict | list | set)
    )


async def test_too_many_waiters_are_not_polled_without_a_pause():
    chains, rows = LockChains(), {tid: row(tid) for tid in range(MOST_WAITERS + 1)}
    await chains.update(None, rows, asleep=rows, stuck=())
    assert chains.suspected is DemotionLimit.READER
    assert chains.due_s > 0


@pytest.mark.parametrize(
    ("holders", "stuck", "suspected"),
    [
        ([(7, 8)], [7], DemotionLimit.FIXED),
        ([], [], DemotionLimit.WRITER),
        ([], [7], DemotionLimit.READER),
    ],
    ids=["a row with its holder", "a wait that may be new", "a latch"],
)
async def test_all_who_could_hold_a_lock_are_suspects_until_one_is_shown(holders, stuck, suspected):
    async def fetch(query):
        return list(holders)

    chains = LockChains()
    await chains.update(SimpleNamespace(flavor=MYSQL, fetch=fetch), {7: row(7)}, [7], stuck)
    assert chains.suspected is suspected


async def test_a_commit_that_waits_for_a_replica_has_no_lock_table_read():
    chains, waiting = LockChains(), row(7, state="Waiting for semi-sync ACK from replica")
    await chains.update(None, {7: waiting}, asleep=[7], stuck=[7])
    assert not chains.waiters


def test_an_hour_of_costly_polls_leaves_no_debt_to_slow_the_later_ones():
    budget = Budget(0.017, longest_pause_s=0.5)
    for _ in range(7200):
        budget.spend(0.05)
    assert 0 < budget.pause_s <= 0.5
