"""The event loop: a thread's priority as soon as its statement turns slow or ends, and then the
places of the statements beside it.

It decides nothing. The plan in force has a standing order for each container, and this applies it.
"""

import asyncio
import time
from collections.abc import Callable, Collection
from dataclasses import replace
from math import inf

from dbsched_agent.actuators.enforcer import Enforcer
from dbsched_agent.budget import Budget
from dbsched_agent.engines.report import EngineReport
from dbsched_agent.result import RevisionResult, is_demotion
from dbsched_agent.sensors.sensor import Sensor
from dbsched_agent.standing import Standing
from dbsched_agent.targets import Switch
from dbsched_control.plan import Plan

ARRANGING_SHARE = 0.02
"""Of one CPU. Past it, one arrangement serves all the events that came during the pause."""


class Responder:
    def __init__(
        self,
        sensor: Sensor,
        enforcer: Enforcer,
        observe: Callable[[float], None],
        on_fault: Callable[[Exception, float], None],
    ) -> None:
        """`observe` gets the delay of each response, and `on_fault` any error in a queued one."""
        self.enforced: RevisionResult | None = None
        """The decision that the node has now."""
        self.demoted_s = -inf
        """When a statement last yielded."""
        self._sensor, self._enforcer, self._plan = sensor, enforcer, Plan()
        self._observe, self._on_fault = observe, on_fault
        self._pods: dict[str, tuple[EngineReport, dict[str, Standing]]] = {}
        """By uid, with each container's standing order by its name."""
        self._queued: dict[int, tuple[Switch, float | None]] = {}
        """Each with the time of its thread's own event, if it has had one."""
        self._changed: dict[int, str] = {}
        """The threads that have had an event since the last snapshot, each with its pod's uid."""
        self._to_arrange: set[Standing] = set()
        self._budget, self._arranging = Budget(ARRANGING_SHARE), False

    def respond(self, pod_uid: str, tid: int, at_s: float) -> bool:
        """To an event of this moment. Says whether the thread is demoted, or may be without one."""
        self._changed[tid] = pod_uid
        standing = self._standing_of(pod_uid, tid)
        order, reordered = self._follow(pod_uid, tid)
        if standing and reordered:
            self._to_arrange.add(standing)
            if not self._arranging:
                self._arranging = True
                asyncio.get_running_loop().call_later(self._budget.pause_s, self._arrange)
        if order is None:
            return is_demotion(self._plan.threads.get(tid))
        self._write(order, at_s)
        if demoted := is_demotion(order.setting) or bool(standing and tid in standing.ordered):
            self.demoted_s = at_s
        return demoted

    def begin_snapshot(self) -> None:
        self._changed = {}

    def adopt(self, decided: RevisionResult | None) -> Plan:
        """Take a decision as the one in force. Gives its plan, as of the events since it began."""
        self.enforced, self._pods, self._plan, self._queued = None, {}, Plan(), {}
        self._to_arrange.clear()
        if not (decided and decided.enforced):
            return self._plan
        self.enforced, plan = decided, decided.decision.plan
        for uid, report in decided.reports.items():
            if report.statements and uid in decided.enforced:
                own = {
                    each.name: Standing(uid, each, plan.standing[each.id], report)
                    for each in decided.pods[uid].info.containers
                    if each.id in plan.standing
                }
                self._pods[uid] = report, own
        orders = [self._follow(uid, tid)[0] for tid, uid in self._changed.items()]
        for _, own in self._pods.values():
            orders += [order for standing in own.values() for order in standing.arrange()]
        threads = {**plan.threads, **{each.tid: each.setting for each in orders if each}}
        self._plan = replace(plan, threads={tid: each for tid, each in threads.items() if each})
        return self._plan

    def demoted(self, pod_uid: str) -> Collection[int]:
        """By the plan that was last adopted, with those that another's event may demote."""
        if (decided := self.enforced) is None:
            return ()
        planned = decided.snapshot.tasks.tid[decided.rows_by_pod.get(pod_uid, [])].tolist()
        own = {*planned, *(tid for tid, uid in self._changed.items() if uid == pod_uid)}
        demoted = {tid for tid in own if is_demotion(self._plan.threads.get(tid))}
        standings = self._pods[pod_uid][1].values() if pod_uid in self._pods else ()
        return demoted.union(*(each.ordered for each in standings))

    def _write(self, order: Switch, event_s: float | None = None) -> None:
        now_s = time.monotonic()
        if order.tid not in self._queued and self._enforcer.repeat(order, now_s):
            if event_s is not None:
                self._observe(time.monotonic() - event_s)
            return
        if not self._queued:
            asyncio.get_running_loop().call_soon(self._flush)
        elif event_s is None and order.tid in self._queued:
            event_s = self._queued[order.tid][1]
        self._queued[order.tid] = order, event_s

    def _arrange(self) -> None:
        standings, self._to_arrange, self._arranging = self._to_arrange, set(), False
        try:
            with self._budget.spending():
                for standing in standings:
                    for order in standing.arrange():
                        self._write(order)
        except Exception as error:
            self._on_fault(error, time.monotonic())

    def _flush(self) -> None:
        """Make the changes that need the journal. In a burst of events, one write serves many."""
        queued, self._queued = self._queued.values(), {}
        if not queued:
            return
        try:
            orders = [order for order, _ in queued]
            self._enforcer.switch(orders, self._sensor.targets, time.monotonic())
        except Exception as error:
            self._on_fault(error, time.monotonic())
        else:
            for event_s in filter(None, (event_s for _, event_s in queued)):
                self._observe(time.monotonic() - event_s)

    def _standing_of(self, pod_uid: str, tid: int) -> Standing | None:
        if pod_uid not in self._pods:
            return None
        report, own = self._pods[pod_uid]
        return own.get(thread.container) if (thread := report.threads.get(tid)) else None

    def _follow(self, pod_uid: str, tid: int) -> tuple[Switch | None, bool]:
        if standing := self._standing_of(pod_uid, tid):
            return standing.follow(tid)
        return Switch(pod_uid, "", tid, None) if pod_uid in self._pods else None, False
