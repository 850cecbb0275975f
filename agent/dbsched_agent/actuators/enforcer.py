"""Hands plans to the actuator, audits what it did, and remembers what went wrong."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field

from dbsched_agent.actuators.actuator import Actuator
from dbsched_agent.actuators.audit import Audit, in_words
from dbsched_agent.actuators.journal import JournalError
from dbsched_agent.actuators.report import Report, Writer
from dbsched_agent.registry import ManagedPod
from dbsched_agent.state import StateDir
from dbsched_agent.targets import InForce, Switch, Targets
from dbsched_api.schedule_status import Problem
from dbsched_control.plan import Plan

SHOWN_S = 10.0
"""For how long a refusal or a fault of the journal stays a problem after it was last seen."""


@dataclass(frozen=True, slots=True)
class Written:
    """What of the plan the node really has. A write can be refused, cut or put off."""

    weights: Mapping[str, int] = field(default_factory=dict)
    """By pod uid."""
    quotas: Collection[str] = ()
    """The ids of containers, like the next."""
    cpusets: Collection[str] = ()
    tids: Collection[int] = ()
    disturbed: Mapping[str, str] = field(default_factory=dict)
    """By pod uid: why its settings have not been as planned since the last tick."""

    def part_of(self, plan: Plan) -> Plan:
        return Plan(
            weights={
                uid: setting._replace(value=self.weights[uid])
                for uid, setting in plan.weights.items()
                if uid in self.weights
            },
            quotas={key: each for key, each in plan.quotas.items() if key in self.quotas},
            cpusets={key: each for key, each in plan.cpusets.items() if key in self.cpusets},
            threads={tid: each for tid, each in plan.threads.items() if tid in self.tids},
        )


class Enforcer:
    def __init__(
        self, state: StateDir, audit: Audit, writes: bool, supervised: Callable[[], bool]
    ) -> None:
        """Without `writes`, as in a shadow-only install, it never opens the actuator."""
        self._state, self.audit, self._writes, self._supervised = state, audit, writes, supervised
        self._unsupervised = False
        self._actuator: Actuator | None = None
        self._has_journal = False
        self._revision: str | None = None
        self._disturbed: dict[str, str] = {}
        self._outside_writes: dict[str, str] = {}
        self._refusals: dict[str, tuple[float, str]] = {}
        self._fault: tuple[float, str] | None = None

    @property
    def in_force(self) -> InForce | None:
        return self._actuator.in_force if self._actuator else None

    @property
    def can_write(self) -> bool:
        return self._actuator is not None and self._fault is None

    def held_off(self, now_s: float) -> frozenset[str]:
        return frozenset(self._actuator.held_off(now_s) if self._actuator else ())

    def begin_tick(self, now_s: float, stopped: bool) -> None:
        """Forget old faults, and open or close the actuator."""
        self._refusals = {
            uid: seen for uid, seen in self._refusals.items() if now_s - seen[0] < SHOWN_S
        }
        if self._fault and now_s - self._fault[0] >= SHOWN_S:
            self._fault = None
        if stopped or not self._writes:
            self.close()
            return
        had_journal, self._has_journal = self._has_journal, self._state.holds_journal()
        self._unsupervised = not self._supervised()
        if self._unsupervised or (had_journal and not self._has_journal):
            # Without either, a crash now would leave our changes behind.
            self.close()
        if self._actuator is None and not self._unsupervised:
            try:
                self._actuator = Actuator(self._state.path)
            except JournalError as error:
                self._fault = now_s, str(error)

    def close(self) -> None:
        """Restore everything, and let go of the journal so that `dbsched restore` can have it."""
        actuator, self._actuator = self._actuator, None
        if actuator:
            try:
                report = actuator.restore()
            finally:
                actuator.close()
            self.audit.flush(self._revision, math.inf)
            self.audit.record(report, self._revision)

    def apply(self, plan: Plan, targets: Targets, revision: str | None, now_s: float) -> None:
        """With no revision in force, changes are put down to the one that they undo."""
        self._revision = revision or self._revision
        if self._actuator:
            self._note(self._actuator.apply(plan, targets, now_s), now_s)

    def adjust(self, plan: Plan, targets: Targets, revision: str | None, now_s: float) -> None:
        """Between ticks."""
        self._revision = revision or self._revision
        if self._actuator:
            self._note(self._actuator.adjust(plan, targets, now_s), now_s)

    def repeat(self, order: Switch, now_s: float) -> bool:
        """On an event. False if it takes `switch`, which costs as much for one as for many."""
        knobs = self._actuator.repeat(order.tid, order.setting) if self._actuator else ()
        if knobs:
            self.audit.count(order.pod_uid, knobs, now_s)
        return knobs is not None

    def switch(self, orders: Collection[Switch], targets: Targets, now_s: float) -> None:
        if self._actuator:
            report = self._actuator.switch(orders, targets, now_s)
            report.changes = self.audit.thin_out(report.changes, now_s)
            self._note(report, now_s)

    def end_tick(self, targets: Targets, uids: Collection[str], now_s: float) -> Written:
        self.audit.flush(self._revision, now_s)
        disturbed, self._disturbed, held_off = self._disturbed, {}, self.held_off(now_s)
        self._outside_writes = {
            uid: text for uid, text in self._outside_writes.items() if uid in held_off
        }
        disturbed |= dict.fromkeys(held_off, "Stopped")
        if self._unsupervised or self._fault:
            disturbed = dict.fromkeys(uids, "Stopped" if self._unsupervised else "JournalFault")
        in_force = self.in_force or InForce()
        pods = targets if in_force.files else {}
        containers = [container for pod in pods.values() for container in pod.containers]
        weights = {uid: in_force.files.get(pod.weight) for uid, pod in pods.items()}
        return Written(
            weights={uid: int(ours.value) for uid, ours in weights.items() if ours},
            quotas={each.info.id for each in containers if in_force.files.keys() & each.quotas},
            cpusets={each.info.id for each in containers if each.cpuset in in_force.files},
            tids=frozenset(in_force.tids),
            disturbed=disturbed,
        )

    def problems(self, pods: Mapping[str, ManagedPod]) -> Iterator[Problem]:
        if self._unsupervised:
            message = (
                "no supervisor runs beside the agent to undo its changes if it dies, so it makes "
                "none; see the log of `dbsched supervise`, which in a cluster is the container "
                "`supervisor` of the agent's pod"
            )
            yield Problem(reason="Unsupervised", message=message)
        if self._fault:
            message = f"{self._fault[1]}; nothing is changed that cannot be journalled"
            yield Problem(reason="JournalFault", message=message)
        for uid in self._outside_writes.keys() & pods.keys():
            yield pods[uid].problem("OutsideWrite", self._outside_writes[uid])
        for uid in self._refusals.keys() & pods.keys():
            yield pods[uid].problem("WriteRefused", self._refusals[uid][1])

    def _note(self, report: Report, now_s: float) -> None:
        self.audit.record(report, self._revision)
        for write in report.outside_writes:
            # A reset is the least of causes, and must not hide another.
            if self._disturbed.get(write.pod_uid, Writer.RESET) == Writer.RESET:
                self._disturbed[write.pod_uid] = write.writer.value
            if write.writer is Writer.PERSON:
                old, new = (in_words(write.knob, each) for each in (write.expected, write.found))
                self._outside_writes[write.pod_uid] = (
                    f"someone else changed its {write.knob} from {old} to {new}. That value is "
                    "kept, and dbsched leaves the pod alone for a while. If this recurs, look for "
                    "another CPU manager on the node."
                )
        self._disturbed |= dict.fromkeys(report.denied, "WriteRefused")
        for refusal in report.refusals:
            self._refusals[refusal.pod_uid] = now_s, f"its {refusal.knob}: {refusal.cause}"
        if report.journal_fault:
            self._fault = now_s, report.journal_fault
