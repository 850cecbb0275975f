"""From what was granted to settings that the kernel takes, and that seldom change."""

from dataclasses import replace

from dbsched_control.compile.limits import LimitTracker
from dbsched_control.compile.locality import Locality
from dbsched_control.compile.orders import standing_orders, statement_orders
from dbsched_control.compile.quotas import Raises, divide_cap
from dbsched_control.compile.slices import Slices
from dbsched_control.compile.threads import confinement, monitor_settings, thread_settings
from dbsched_control.compile.weights import DeadBand
from dbsched_control.constraints import Grant
from dbsched_control.constraints.priorities import Priorities
from dbsched_control.plan import Cap, Limit, Plan, Reason, Setting, ThreadSetting
from dbsched_control.signals import Signals
from dbsched_control.snapshot import Snapshot


class Compiler:
    def __init__(self) -> None:
        self._dead_band, self._raises, self._locality = DeadBand(), Raises(), Locality()
        self._limits, self._slices = LimitTracker(), Slices()
        self._confined_to: dict[str, tuple[int, ...]] = {}
        self.limits: dict[str, Limit] = {}

    def compile(self, signals: Signals, grant: Grant) -> tuple[Plan, dict[str, Cap]]:
        snapshot, classes = signals.snapshot, signals.classes
        reason = Reason.BOOST if classes.breached else Reason.SHARE
        reason = Reason.OVERLOAD if classes.overloaded else reason
        weights = self._dead_band.steady(snapshot, grant.weights, signals.dues)
        caps = {
            uid: Cap(quotas, signals.rivals[uid].victim)
            for uid, cores in grant.cap_cores.items()
            if (quotas := divide_cap(cores, signals.rivals[uid].groups.values()))
        }
        capped = {
            container_id: Setting(cores, Reason.SLO_AT_RISK)
            for cap in caps.values()
            for container_id, cores in cap.quotas.items()
        }
        raised = self._raises.assign(snapshot, grant.changeable)
        cpusets = self._locality.assign(snapshot, grant.changeable)
        self._confined_to, cramped = confinement(signals, raised, cpusets)
        self.limits = self._limits.update(signals, cramped)
        plan = Plan(
            weights={uid: Setting(weight, reason) for uid, weight in weights.items()},
            quotas=capped | raised,
            cpusets=cpusets,
        )
        return self.with_threads(plan, snapshot, signals, grant.priorities), caps

    def with_threads(
        self, plan: Plan, snapshot: Snapshot, signals: Signals, priorities: Priorities
    ) -> Plan:
        sliced, confined_to = self._slices.assign(snapshot, priorities), self._confined_to
        orders = statement_orders(snapshot, signals, priorities, confined_to, plan)
        standing = standing_orders(snapshot, priorities, orders, confined_to)
        threads: dict[int, ThreadSetting | None] = {
            **thread_settings(snapshot, priorities, confined_to, sliced)
        }
        for index in orders:
            container = snapshot.containers[index]
            if statements := snapshot.pods[container.pod].statements:
                # A sidecar has an order too, and a worker may be newer than the list of tasks.
                own = set(snapshot.tasks.tid[snapshot.tasks.container == index].tolist())
                arranged = standing[container.id].arrange(statements.running)
                threads |= {tid: each for tid, each in arranged.items() if tid in own}
        threads |= monitor_settings(snapshot, signals)
        changed = {tid: setting for tid, setting in threads.items() if setting}
        return replace(plan, threads=changed, standing=standing)
