"""The event loop: one thread's priority, as soon as its statement turns slow or ends.

It decides nothing. The plan in force has a standing order for each container, and this looks it up.
"""

import asyncio
import time
from collections.abc import Callable, Collection
from dataclasses import replace
from math import inf

from dbsched_agent.actuators.enforcer import Enforcer
from dbsched_agent.engines.report import SUSPECT, EngineReport
from dbsched_agent.result import RevisionResult, is_demotion
from dbsched_agent.sensors.sensor import Sensor
from dbsched_agent.targets import Switch
from dbsched_control.plan import Plan, PriorityLevel, Reason, StandingOrder, ThreadSetting

_NO_ORDER = "", StandingOrder({})
_INHERITS = ThreadSetting(PriorityLevel.NORMAL, None, Reason.INHERITANCE)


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
        self._pods: dict[str, tuple[EngineReport, dict[str, tuple[str, StandingOrder]]]] = {}
        """By uid, with each container's id and order by its name."""
        self._queued: dict[int, tuple[Switch, float]] = {}
        self._changed: dict[int, str] = {}
        """The threads that have had an event since the last snapshot, each with its pod's uid."""

    def respond(self, pod_uid: str, tid: int, at_s: float) -> bool:
        """To an event of this moment. Says whether the thread is now demoted."""
        self._changed[tid] = pod_uid
        if (order := self._look_up(pod_uid, tid)) is None:
            return is_demotion(self._plan.threads.get(tid))
        if tid not in self._queued and self._enforcer.repeat(order, at_s):
            self._observe(time.monotonic() - at_s)
        else:
            if not self._queued:
                asyncio.get_running_loop().call_soon(self._flush)
            self._queued[tid] = order, at_s
        if demoted := is_demotion(order.setting):
            self.demoted_s = at_s
        return demoted

    def begin_snapshot(self) -> None:
        self._changed = {}

    def adopt(self, decided: RevisionResult | None) -> Plan:
        """Take a decision as the one in force. Gives its plan, as of the events since it began."""
        self.enforced, self._pods, self._plan, self._queued = None, {}, Plan(), {}
        if not (decided and decided.enforced):
            return self._plan
        self.enforced, plan = decided, decided.decision.plan
        for uid, report in decided.reports.items():
            if report.statements and uid in decided.enforced:
                own = (
                    each for each in decided.pods[uid].info.containers if each.id in plan.standing
                )
                self._pods[uid] = report, {c.name: (c.id, plan.standing[c.id]) for c in own}
        orders = [self._look_up(uid, tid) for tid, uid in self._changed.items()]
        threads = {**plan.threads, **{each.tid: each.setting for each in orders if each}}
        self._plan = replace(plan, threads={tid: each for tid, each in threads.items() if each})
        return self._plan

    def demoted(self, pod_uid: str) -> Collection[int]:
        """By the plan that was last adopted."""
        if (decided := self.enforced) is None:
            return ()
        planned = decided.snapshot.tasks.tid[decided.rows_by_pod.get(pod_uid, [])].tolist()
        own = {*planned, *(tid for tid, uid in self._changed.items() if uid == pod_uid)}
        return [tid for tid in own if is_demotion(self._plan.threads.get(tid))]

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
            for _, at_s in queued:
                self._observe(time.monotonic() - at_s)

    def _look_up(self, pod_uid: str, tid: int) -> Switch | None:
        """None where the plan's own setting for the thread holds, whatever it runs."""
        if pod_uid not in self._pods:
            return None
        report, orders = self._pods[pod_uid]
        thread, work = report.threads.get(tid), report.work_of(tid)
        container_id, order = orders.get(thread.container, _NO_ORDER) if thread else _NO_ORDER
        if tid in order.inheriting:
            return None
        if work is SUSPECT and container_id:
            return Switch(pod_uid, container_id, tid, _INHERITS)
        return Switch(pod_uid, container_id, tid, order.settings.get(work) if work else None)
