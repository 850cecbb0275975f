"""Makes the node match a plan, and puts it back.

Restoring needs only the state folder, and imports nothing beyond the standard library.
"""

import math
from collections.abc import Iterable
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from dbsched_agent.actuators import cgroup_knobs
from dbsched_agent.actuators.drift import DriftDetector
from dbsched_agent.actuators.files import FileWriter
from dbsched_agent.actuators.inherited import InheritedSettings
from dbsched_agent.actuators.journal import Journal, JournalError
from dbsched_agent.actuators.report import Report
from dbsched_agent.actuators.threads import ThreadWriter
from dbsched_agent.linux.kernel import CGROUP_ROOT, Kernel, NotVisible
from dbsched_agent.targets import InForce, Switch, Targets
from dbsched_control.plan import Plan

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
        self._inherited = InheritedSettings(self._journal, kernel)
        self._threads = ThreadWriter(self._journal, kernel, self._drift, self._inherited)
        self.repeat = self._threads.repeat
        self._files_asked: object = None
        """What the files were last made to match, so that `adjust` can skip them."""
        self._fault: tuple[float, str | None] = (-math.inf, None)
        """Until when nothing is to be changed, because the journal could not be written."""

    @property
    def in_force(self) -> InForce:
        return InForce(self._files.in_force(), self._threads.tids())

    def held_off(self, now_s: float) -> set[str]:
        """The pods that someone else has written to. `apply` leaves them at their baselines."""
        return self._drift.held_off(now_s)

    def apply(self, plan: Plan, targets: Targets, now_s: float) -> Report:
        """Once a tick: put the plan in force, and everything else back at its baseline.

        It also looks for others' writes, and for threads that have inherited a setting.
        """
        report, self._files_asked = self._open_report(now_s), None
        self._drift.update(targets, report)
        self._threads.read_back()
        return self._write(plan, targets, report, sweep=True)

    def adjust(self, plan: Plan, targets: Targets, now_s: float) -> Report:
        """Between ticks: write what has changed in the plan, and look at nothing else."""
        return self._write(plan, targets, self._open_report(now_s), sweep=False)

    def switch(self, orders: Iterable[Switch], targets: Targets, now_s: float) -> Report:
        """On events: change single threads, under the standing orders of the plan in force."""
        report, held = self._open_report(now_s), self.held_off(now_s)
        if now_s >= self._fault[0]:
            try:
                self._threads.switch((o for o in orders if o.pod_uid not in held), targets, report)
            except JournalError as error:
                self._give_up(error, targets, report)
        return report

    def restore(self) -> Report:
        """Put everything back. What could not be stays in the journal, and is a refusal."""
        report = self._open_report(0.0)
        for attempt in range(ATTEMPTS):
            if attempt and not len(self._journal):
                break
            report.refusals.clear()
            self._files_asked = None
            self._enforce(Plan(), {}, report)
            if self._journal.containers.records:
                self._kernel.await_forks()
                self._inherited.sweep_due(report, last=True)
        self._drift.attribute(report, math.inf)
        try:
            self._journal.save()
        except JournalError as error:
            report.journal_fault = str(error)
        return report

    def close(self) -> None:
        """Give up the journal. It undoes nothing."""
        self._journal.close()

    def _open_report(self, now_s: float) -> Report:
        """Damage to the journal goes into the first report alone."""
        damage, self._journal.damage = self._journal.damage, None
        return Report(now_s, journal_fault=damage)

    def _write(self, plan: Plan, targets: Targets, report: Report, sweep: bool) -> Report:
        """While the journal cannot be written, restore instead."""
        if report.now_s < self._fault[0]:
            plan, report.journal_fault = Plan(), self._fault[1]
        try:
            self._enforce(plan, targets, report)
            if sweep:
                self._inherited.sweep_due(report)
            self._journal.save()
        except JournalError as error:
            self._give_up(error, targets, report)
        return report

    def _give_up(self, error: JournalError, targets: Targets, report: Report) -> None:
        report.journal_fault = str(error)
        self._fault = (report.now_s + JOURNAL_RETRY_S, report.journal_fault)
        self._enforce(Plan(), targets, report)
        self._inherited.sweep_due(report)

    def _enforce(self, plan: Plan, targets: Targets, report: Report) -> None:
        """Threads come first: a lock holder may be waiting to be lifted."""
        held, threads = self.held_off(report.now_s), plan.threads
        standing = set(plan.standing)
        for pod in (targets[uid] for uid in held & targets.keys()):
            standing -= {container.info.id for container in pod.containers}
            threads = {tid: setting for tid, setting in threads.items() if tid not in pod.threads}
        self._threads.keep_permits(standing)
        self._threads.apply(threads, targets, report)
        asked = replace(plan, threads={}), held
        if asked != self._files_asked:
            self._files_asked = None
            wanted = cgroup_knobs.wants(plan, targets, held, report) if asked[0] != Plan() else {}
            self._files.apply(wanted, targets, report)
            self._files_asked = asked
        if self.held_off(report.now_s) - held:
            self._enforce(plan, targets, report)


def _follow_mount(journal: Journal, kernel: Kernel) -> None:
    """An agent in a pod sees the cgroups at one path, and a person on the host at another."""
    cgroups = {path: record.identity for path, record in journal.files.records.items()}
    cgroups |= {path: record.identity for path, record in journal.containers.records.items()}
    for path, identity in cgroups.items():
        try:
            kernel.exists(path, identity)
        except NotVisible:
            if (mount := kernel.other_mount(path, identity)) is not None:
                journal.remount(mount, CGROUP_ROOT)
                return
