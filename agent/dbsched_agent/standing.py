"""One container's standing order, applied to what its threads are doing now."""

from dbsched_agent.engines.report import SUSPECT, EngineReport
from dbsched_agent.pods import ContainerInfo
from dbsched_agent.targets import Switch
from dbsched_control.plan import PriorityLevel, Reason, StandingOrder, ThreadSetting, Work

_INHERITS = ThreadSetting(PriorityLevel.NORMAL, None, Reason.INHERITANCE)


class Standing:
    def __init__(
        self, pod_uid: str, container: ContainerInfo, order: StandingOrder, report: EngineReport
    ) -> None:
        self.ordered: dict[int, Work] = {}
        """The threads of ordered statements. Another's event may demote any of them."""
        self._pod_uid, self._container = pod_uid, container
        self._order, self._report = order, report
        self._places: dict[int, ThreadSetting | None] = {}

    def follow(self, tid: int) -> tuple[Switch | None, bool]:
        """After a thread's event: what it should have, and whether to `arrange` again.

        A statement that has no place yet takes the last.
        """
        work, before = self._work_of(tid), self.ordered.pop(tid, None)
        if work != before:
            self._places.pop(tid, None)
        if work and work.by_statement and work.rank in self._order.orders:
            self.ordered[tid] = work
        return self._switch(tid, work), before != self.ordered.get(tid)

    def arrange(self) -> list[Switch]:
        """For the threads whose places have changed."""
        if not self._order.orders:
            return []
        name, threads = self._container.name, self._report.threads
        running = {
            tid: each
            for tid, each in self._report.running().items()
            if each.rank in self._order.orders and tid in threads and threads[tid].container == name
        }
        self.ordered = {
            tid: Work(each.rank, each.demotion_limit, True)
            for session, each in running.items()
            for tid in (session, *each.workers)
        }
        before, self._places = self._places, self._order.arrange(running)
        moved = {tid for tid, _ in before.items() ^ self._places.items()}
        return [each for tid in moved if (each := self._switch(tid, self._work_of(tid)))]

    def _work_of(self, tid: int) -> Work | None:
        return self._report.work_of(tid, self._order.orders)

    def _switch(self, tid: int, work: Work | None) -> Switch | None:
        """None where the plan's own setting for the thread holds, whatever it runs."""
        if tid in self._order.inheriting:
            return None
        setting = self._places.get(tid, self._order.settings.get(work) if work else None)
        setting = _INHERITS if work is SUSPECT else setting
        return Switch(self._pod_uid, self._container.id, tid, setting)
