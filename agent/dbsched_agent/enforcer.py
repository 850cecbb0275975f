"""Hands plans to the actuator, audits what it did, and remembers what went wrong."""

from collections.abc import Callable, Collection, Iterator, Mapping

from dbsched_agent.actuate.actuator import Actuator
from dbsched_agent.actuate.journal import JournalError
from dbsched_agent.actuate.report import Report, Writer
from dbsched_agent.node.targets import InForce, Targets
from dbsched_agent.roster import Member
from dbsched_agent.scene import Written
from dbsched_agent.state import StateDir
from dbsched_agent.views.audit import Audit
from dbsched_api.schedule_status import Problem
from dbsched_control.plan import Plan

SHOWN_S = 10.0
"""For how long a refusal or a fault of the journal stays a problem after it was last seen."""


class Enforcer:
    """Writes nothing until `open`, which a shadow-only agent never calls."""

    def __init__(self, state: StateDir, audit: Audit, supervised: Callable[[], bool]) -> None:
        self._state, self._audit, self._supervised = state, audit, supervised
        self._unsupervised = False
        self._actuator: Actuator | None = None
        self._has_journal = False
        self._revision: str | None = None
        self._reset: set[str] = set()
        self._stepped_in: dict[str, str] = {}
        self._refusals: dict[str, tuple[float, str]] = {}
        self._fault: tuple[float, str] | None = None

    @property
    def in_force(self) -> InForce | None:
        return self._actuator.in_force if self._actuator else None

    @property
    def can_write(self) -> bool:
        return self._actuator is not None and self._fault is None

    def written(self, targets: Targets) -> Written:
        in_force = self.in_force or InForce()
        pods = {uid: each.files for uid, each in targets.items()} if in_force.files else {}
        containers = [container for files in pods.values() for container in files.containers]
        return Written(
            weights={
                uid: int(ours.value)
                for uid, files in pods.items()
                if (ours := in_force.files.get(files.weight))
            },
            quotas={each.info.id for each in containers if in_force.files.keys() & each.quotas},
            cpusets={each.info.id for each in containers if each.cpuset in in_force.files},
            tids=in_force.tids,
        )

    def held_off(self, now_s: float) -> Collection[str]:
        return self._actuator.held_off(now_s) if self._actuator else ()

    def open(self, now_s: float) -> None:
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
            self._audit.record(report, self._revision)

    def apply(self, plan: Plan, targets: Targets, revision: str | None, now_s: float) -> None:
        """With no revision in force, changes are put down to the one that they undo."""
        self._revision = revision or self._revision
        if self._actuator:
            self._note(self._actuator.apply(plan, targets, now_s), now_s)

    def taints(self, members: Mapping[str, Member], now_s: float) -> dict[str, str]:
        """The pods whose settings have not been as planned, since the last call."""
        reset, self._reset = self._reset, set()
        taints = dict.fromkeys(reset, "Reset") | dict.fromkeys(self.held_off(now_s), "Stopped")
        if self._unsupervised:
            return dict.fromkeys(members, "Stopped")
        return dict.fromkeys(members, "JournalFault") if self._fault else taints

    def problems(self, members: Mapping[str, Member], now_s: float) -> Iterator[Problem]:
        held_off = self.held_off(now_s)
        self._stepped_in = {uid: text for uid, text in self._stepped_in.items() if uid in held_off}
        self._refusals = {
            uid: seen for uid, seen in self._refusals.items() if now_s - seen[0] < SHOWN_S
        }
        if self._fault and now_s - self._fault[0] >= SHOWN_S:
            self._fault = None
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
        for uid in self._stepped_in.keys() & members.keys():
            yield members[uid].problem("OutsideWrite", self._stepped_in[uid])
        for uid in self._refusals.keys() & members.keys():
            yield members[uid].problem("WriteRefused", self._refusals[uid][1])

    def _note(self, report: Report, now_s: float) -> None:
        self._audit.record(report, self._revision)
        for write in report.outside_writes:
            self._reset.add(write.pod_uid)
            if write.writer is Writer.PERSON:
                self._stepped_in[write.pod_uid] = (
                    f"someone else changed its {write.knob} from {write.expected} to {write.found}."
                    " That value stands, and dbsched leaves the pod alone for a while. If this "
                    "recurs, look for another CPU manager on the node."
                )
        for refusal in report.refusals:
            self._refusals[refusal.pod_uid] = now_s, f"its {refusal.knob}: {refusal.cause}"
        if report.journal_fault:
            self._fault = now_s, report.journal_fault
