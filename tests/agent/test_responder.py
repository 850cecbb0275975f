"""Events against plans, in orders that a real server gives only by chance."""

import asyncio
import time
from math import nan
from types import SimpleNamespace

import pytest

from dbsched_agent.engines.report import SUSPECT, EngineReport
from dbsched_agent.responder import ARRANGING_SHARE, Responder
from dbsched_control.ordering import Order, Ranking, weighing
from dbsched_control.plan import Plan, PriorityLevel, Reason, StandingOrder, ThreadSetting, Work
from dbsched_control.snapshot import DemotionLimit, Statement, Statements

BRIEF, SLOW = Work(0, DemotionLimit.WRITER, False), Work(2, DemotionLimit.READER, True)
LAST = ThreadSetting(PriorityLevel.IDLE, None, Reason.ORDER)
FIRST = ThreadSetting(PriorityLevel.NICE_15, (0,), Reason.ORDER)
LOWEST_TID_FIRST = Order(Ranking(weighing(age=1), 2), slo_s=2000, cpus=(0,), cores=1)


class Server:
    """One container, and the enforcer that writes to it."""

    def __init__(self):
        self.work, self.settings, self.writes, self.reads = {}, {}, [], 0
        self.responder = Responder(SimpleNamespace(targets={}), self, lambda _: None, self.fault)

    def fault(self, error, _):
        raise error

    def repeat(self, order, _):
        if self.settings.get(order.tid) != order.setting:
            self.writes.append(order.tid)
            self.settings[order.tid] = order.setting
        return True

    def running(self):
        self.reads += 1
        return {
            tid: Statement(*work[:2], 0.1, 1000 - tid, nan, 1.0)
            for tid, work in self.work.items()
            if work == SLOW
        }

    def event(self, tid, work):
        self.work[tid] = work
        return self.responder.respond("pod", tid, time.monotonic())

    def decide(self, ordered=True):
        self.responder.begin_snapshot()
        standing = StandingOrder({SLOW: LAST}, orders={2: LOWEST_TID_FIRST} if ordered else {})
        plan = Plan(threads=standing.arrange(self.running()), standing={"id": standing})
        report = EngineReport(
            labels=None,
            threads=dict.fromkeys(range(1000), SimpleNamespace(container="db")),
            statements=Statements(1.0),
            work_of=self.work.get,
            running=self.running,
        )
        info = SimpleNamespace(containers=[SimpleNamespace(id="id", name="db")])
        return SimpleNamespace(
            enforced={"pod"},
            decision=SimpleNamespace(plan=plan),
            reports={"pod": report},
            pods={"pod": SimpleNamespace(info=info)},
        )

    def adopt(self, decided):
        self.settings = dict(self.responder.adopt(decided).threads)


@pytest.fixture
def server():
    server = Server()
    server.work |= dict.fromkeys(range(1, 6), SLOW)
    server.adopt(server.decide())
    return server


async def test_a_threads_own_event_is_served_at_once_and_then_only_what_moved_is_written(server):
    assert not server.event(1, BRIEF)
    assert (server.writes, server.settings[1]) == ([1], None)
    await asyncio.sleep(0.01)
    assert (sorted(server.writes), server.settings[2]) == ([1, 2, 3], FIRST)


async def test_a_later_mark_does_not_cost_a_statement_its_place(server):
    assert server.event(1, SLOW)
    await asyncio.sleep(0.01)
    assert not server.writes


async def test_a_plan_from_before_a_statement_ended_does_not_pin_its_connection(server):
    decided = server.decide()
    assert decided.decision.plan.threads[1] == FIRST
    server.event(1, BRIEF)
    server.adopt(decided)
    await asyncio.sleep(0.01)
    assert (server.settings.get(1), server.settings[2]) == (None, FIRST)


async def test_a_suspect_is_not_put_back_in_its_place(server):
    server.event(3, SUSPECT)
    server.event(1, BRIEF)
    await asyncio.sleep(0.01)
    assert server.settings[3] == ThreadSetting(PriorityLevel.NORMAL, None, Reason.INHERITANCE)


async def test_without_an_order_no_event_looks_at_other_statements(server):
    server.adopt(server.decide(ordered=False))
    server.reads = 0
    server.event(9, SLOW)
    await asyncio.sleep(0.01)
    assert (server.settings[9], server.reads) == (LAST, 0)


async def test_among_hundreds_of_statements_and_events_arranging_keeps_to_its_budget(server):
    server.work |= dict.fromkeys(range(1, 900), SLOW)
    began_s = time.thread_time()
    server.adopt(server.decide())
    each_s, began_s = (time.thread_time() - began_s) / 2, time.monotonic()
    server.reads = 0
    for tid in range(1, 400):
        server.event(tid, BRIEF)
        assert server.settings[tid] is None
        await asyncio.sleep(0.001)
    allowed = ARRANGING_SHARE * (time.monotonic() - began_s + 1) / each_s
    assert server.reads < 4 * allowed + 2
    async with asyncio.timeout(10):
        while server.settings[400] != FIRST:
            await asyncio.sleep(0.01)
