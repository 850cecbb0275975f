"""Makes the node match a plan, and puts it back.

Restoring needs only the state folder, and imports nothing beyond the standard library.
"""

import math
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path

from dbsched_agent.actuators import settings
from dbsched_agent.actuators.drift import DriftDetector
from dbsched_agent.actuators.files import FileWriter
from dbsched_agent.actuators.journal import Journal, JournalError
from dbsched_agent.actuators.kernel import CGROUP_ROOT, Kernel, OutOfSight
from dbsched_agent.actuators.report import Report
from dbsched_agent.actuators.threads import ThreadWriter
from dbsched_agent.targets import InForce, Targets
from dbsched_control.plan import Plan, ThreadSetting

JOURNAL_RETRY_S = 10.0
ATTEMPTS = 3


def restore(state_dir: Path, force: bool = False) -> Report:
    """Undo whatever the journal holds. Raises `JournalError`, or `JournalBusy` beside an agent.

    `force` is for an agent that is frozen with the lock: the journal is then only read.
    """
    if not state_dir.is_dir():
        return Report()
    kernel = Kernel()
    with closing(Journal(state_dir, kernel.boot_id, lock=not force)) as journal:
        _follow_mount(journal, kernel)
        return Actuator(state_dir, kernel, journal).restore()


class Actuator:
    """Owns the journal until `close`. Its first `apply` takes over from what the journal holds."""

    def __init__(
        self, state_dir: Path, kernel: Kernel | None = None, journal: Journal | None = None
    ) -> None:
        state_dir.mkdir(parents=True, exist_ok=True)
        self._kernel = kernel = kernel or Kernel()
        self._journal = Journal(state_dir, kernel.boot_id) if journal is None else journal
        self._drift = DriftDetector()
        self._files = FileWriter(self._journal, kernel, self._drift)
        self._threads = ThreadWriter(self._journal, kernel, self._drift)
        self._targets: Targets | None = None
        self._files_asked: object = None
        self._fault: tuple[float, str | None] = (-math.inf, None)
        """Until when nothing is to be changed, because the journal could not be written."""

    @property
    def in_force(self) -> InForce:
        return InForce(self._files.in_force(), self._threads.tids())

    def held_off(self, now_s: float) -> set[str]:
        """The pods that someone else has written to. `apply` leaves them at their baselines."""
        return self._drift.held_off(now_s)

    def apply(self, plan: Plan, targets: Targets, now_s: float) -> Report:
        """Put the plan in force, and everything else back at its baseline.

        With new `targets`, which is once a tick, it also looks for others' writes and for heirs.
        Otherwise it costs only as much as the plan has changed.
        """
        report = self._report()
        self._drift.now_s = now_s
        tick, self._targets = targets is not self._targets, targets
        if tick:
            self._files_asked = None
            self._drift.follow(targets, report)
            self._threads.read_back()
        if now_s < self._fault[0]:
            plan, report.journal_fault = Plan(), self._fault[1]
        try:
            self._enforce(plan, targets, report)
            if tick:
                self._threads.heirs.patrol(now_s, report)
            self._journal.save()
        except JournalError as error:
            report.journal_fault = str(error)
            self._fault = (now_s + JOURNAL_RETRY_S, report.journal_fault)
            self._enforce(Plan(), targets, report)
            self._threads.heirs.patrol(now_s, report)
        return report

    def restore(self) -> Report:
        """Put everything back. What could not be stays in the journal, and is a refusal."""
        report = self._report()
        for attempt in range(ATTEMPTS):
            if attempt and not len(self._journal):
                break
            report.refusals.clear()
            self._files_asked = None
            self._enforce(Plan(), {}, report)
            if self._journal.containers.records:
                self._kernel.await_forks()
                self._threads.heirs.patrol(self._drift.now_s, report, last=True)
        self._drift.judge(report, math.inf)
        try:
            self._journal.save()
        except JournalError as error:
            report.journal_fault = str(error)
        return report

    def close(self) -> None:
        """Give up the journal. It undoes nothing."""
        self._journal.close()

    def _report(self) -> Report:
        damage, self._journal.damage = self._journal.damage, None
        return Report(journal_fault=damage)

    def _enforce(self, plan: Plan, targets: Targets, report: Report) -> None:
        """Threads come first: a lock holder may be waiting to be lifted."""
        held = self._drift.held_off()
        self._threads.apply(_outside(plan.threads, held, targets), targets, report)
        asked = (plan.weights, plan.quotas, plan.cpusets, held)
        if asked != self._files_asked:
            self._files_asked = None
            self._files.apply(settings.wants(plan, targets, held, report), targets, report)
            self._files_asked = asked
        if self._drift.held_off() - held:
            self._enforce(plan, targets, report)


def _follow_mount(journal: Journal, kernel: Kernel) -> None:
    """An agent in a pod sees the cgroups at one path, and a person on the host at another."""
    cgroups = {path: record.identity for path, record in journal.files.records.items()}
    cgroups |= {path: record.identity for path, record in journal.containers.records.items()}
    for path, identity in cgroups.items():
        try:
            kernel.exists(path, identity)
        except OutOfSight:
            if (mount := kernel.other_mount(path, identity)) is not None:
                journal.remount(mount, CGROUP_ROOT)
                return


def _outside(
    threads: Mapping[int, ThreadSetting], held: set[str], targets: Targets
) -> Mapping[int, ThreadSetting]:
    """The settings of threads in pods that we are not keeping off."""
    for pod in (targets[uid] for uid in held & targets.keys()):
        threads = {tid: setting for tid, setting in threads.items() if tid not in pod.threads}
    return threads
