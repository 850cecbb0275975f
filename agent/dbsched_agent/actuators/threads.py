"""The one writer of threads' settings."""

from collections import deque
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from errno import EPERM
from typing import NamedTuple

from dbsched_agent.actuators.drift import DriftDetector
from dbsched_agent.actuators.inherited import InheritedSettings
from dbsched_agent.actuators.journal import Journal
from dbsched_agent.actuators.moves import Move, as_read, moves_for
from dbsched_agent.actuators.records import ContainerRecord, ThreadRecord
from dbsched_agent.actuators.report import Change, Knob, OutsideWrite, Report, Undo, Writer
from dbsched_agent.actuators.thread_knobs import THREAD_KNOBS, in_write_order
from dbsched_agent.linux import procfs
from dbsched_agent.linux.kernel import Kernel, Value
from dbsched_agent.targets import Switch, Targets
from dbsched_control.plan import ThreadSetting

MAX_RECORDS = 10_000
NEW_PER_APPLY = 500
"""The rest wait for the next call, so that a lift is never long behind demotions."""
READ_BACK_PER_TICK = 256


class _Step(NamedTuple):
    record: ThreadRecord
    """Its `written` is what the thread has now, then what it should have."""
    container: ContainerRecord | None
    """None only if a damaged journal has lost it."""
    reason: str


class _Permit(NamedTuple):
    """The journal says once that a thread may hold any of these values, and not which it does."""

    container_id: str
    values: dict[Knob, tuple[Value, ...]]
    moves: dict[tuple[ThreadSetting | None, ThreadSetting | None], list[Move]]
    """From one setting to another, worked out once, since each microsecond is paid for often."""


class ThreadWriter:
    def __init__(
        self, journal: Journal, kernel: Kernel, drift: DriftDetector, inherited: InheritedSettings
    ) -> None:
        self._journal, self._kernel, self._drift = journal, kernel, drift
        self._records, self._inherited = journal.threads.records, inherited
        self._settled: dict[int, ThreadSetting] = {}
        """What was last asked of each thread, and has been done as far as it can be."""
        self._wanted: dict[int, ThreadSetting] = {}
        self._unsettled = {tid for tid, _ in self._records}
        self._permits: dict[int, _Permit] = {}
        self._to_read_back: deque[tuple[int, Knob]] = deque()

    def tids(self) -> set[int]:
        return {each.tid for each in self._records.values() if each.written != (each.baseline,)}

    def keep_permits(self, container_ids: Collection[str]) -> None:
        """Those of other containers' threads leave the journal with the next `apply`."""
        for tid, permit in list(self._permits.items()):
            if permit.container_id not in container_ids:
                del self._permits[tid]
                self._unsettled.add(tid)

    def repeat(self, tid: int, setting: ThreadSetting | None) -> list[Knob] | None:
        """Give a thread a setting that its permit covers, and say which knobs that changed.

        None if it takes `switch`: the setting is new to the thread, or someone else has written.
        """
        before, permit, kernel = self._wanted.get(tid), self._permits.get(tid), self._kernel
        if setting == before:
            return []
        if permit is None or tid in self._unsettled:
            return None
        moves = permit.moves.get((before, setting)) or self._moves(tid, permit, setting)
        if moves is None:
            return None
        changed = []
        try:
            for read, expected, write, old, new, after in moves:
                if read(kernel, tid) != expected:
                    return None
                write(kernel, tid, old, new)
                for record in after:
                    self._journal.threads.revise(record)
                    changed.append(record.knob)
        except OSError:
            return None
        permit.moves[before, setting] = moves
        if setting:
            self._wanted[tid] = self._settled[tid] = setting
        else:
            del self._wanted[tid], self._settled[tid]
        return changed

    def switch(self, orders: Iterable[Switch], targets: Targets, report: Report) -> None:
        """Change these threads, and journal that so that it can be repeated and reversed."""
        wanted: dict[int, ThreadSetting | None] = dict(self._wanted)
        for _, container_id, tid, setting in orders:
            wanted[tid] = setting
            self._permits.setdefault(tid, _Permit(container_id, {}, {}))
            self._unsettled.add(tid)
        self.apply({tid: each for tid, each in wanted.items() if each}, targets, report)

    def read_back(self) -> None:
        """Check the next few threads. `apply` then deals with those that have ended or changed."""
        self._to_read_back = self._to_read_back or deque(self._records)
        for _ in range(min(len(self._to_read_back), READ_BACK_PER_TICK)):
            if record := self._records.get(self._to_read_back.popleft()):
                with suppress(*procfs.GONE):
                    if len(record.written) == 1 and self._read(record) == as_read(record):
                        continue
                self._unsettled.add(record.tid)

    def apply(self, wanted: Mapping[int, ThreadSetting], targets: Targets, report: Report) -> None:
        """Raises `JournalError` before any write if the journal will not take it."""
        self._wanted = dict(wanted)
        if wanted != self._settled:
            self._unsettled |= {tid for tid, _ in wanted.items() ^ self._settled.items()}
        steps: list[_Step] = []
        touched, done, swept = set(), set(), set()
        room = NEW_PER_APPLY
        for tid in sorted(self._unsettled):
            self._settled.pop(tid, None)
            if tid in self._permits:
                self._permits[tid].moves.clear()
            known = self._journalled(tid)
            if not (found := known or (tid in wanted and room and self._find(tid, targets))):
                self._unsettled.discard(tid)
                self._permits.pop(tid, None)
                continue
            subject, container = found
            room -= not known
            if not known and subject.container not in swept:
                # What a new thread has inherited must not be taken for its baseline.
                swept.add(subject.container)
                self._inherited.sweep(subject.container, report)
            touched.add(subject.container)
            try:
                steps += self._steps(subject, container, wanted.get(tid), report)
            except procfs.GONE:
                self._inherited.note_thread(subject, report.now_s, alive=False)
                self._permits.pop(tid, None)
                for knob in THREAD_KNOBS:
                    self._journal.threads.drop((tid, knob))
            except OSError as error:
                _refuse(subject, str(error), report)
                continue
            done.add(tid)
        failed = self._take(steps, report)
        # Before their records go, since those lead to the threads that inherited from them.
        for key in touched:
            self._inherited.sweep(key, report)
        for record in (step.record for step in steps if step.record.key not in failed):
            if record.written[1] == record.baseline and record.tid not in self._permits:
                self._journal.threads.drop(record.key)
            else:
                self._put(record._replace(written=record.written[1:]))
        done -= {tid for tid, _ in failed}
        self._unsettled -= done
        self._settled |= {tid: wanted[tid] for tid in done if tid in wanted}

    def _moves(self, tid: int, permit: _Permit, setting: ThreadSetting | None) -> list[Move] | None:
        steps = []
        if tid in self._wanted and tid not in self._settled:
            return None
        for name, knob in in_write_order(setting):
            if (record := self._records.get((tid, name))) is None:
                if knob.is_asked(setting):
                    return None
                continue
            old, new = record.written[0], knob.goal(setting, record) if setting else record.baseline
            if new != old:
                if new not in permit.values.get(name, ()):
                    return None
                steps.append((record, new))
        return moves_for(steps)

    def _put(self, record: ThreadRecord) -> None:
        stored = record
        if permit := self._permits.get(record.tid):
            values = *permit.values.get(record.knob, ()), record.baseline, *record.written
            permit.values[record.knob] = tuple(dict.fromkeys(values))
            stored = record._replace(written=permit.values[record.knob])
        self._journal.threads.put(record, stored)

    def _write(self, step: ThreadRecord, reason: str, report: Report) -> bool:
        """False if someone has written since we looked. The next `apply` deals with that."""
        knob, (old, new) = THREAD_KNOBS[step.knob], step.written
        if self._read(step) != as_read(step):
            return False
        knob.write(self._kernel, step.tid, old, new)
        texts = knob.format(old), knob.format(new)
        report.changes.append(Change(step.pod_uid, step.knob, str(step.tid), *texts, reason))
        return True

    def _read(self, record: ThreadRecord) -> Value:
        return THREAD_KNOBS[record.knob].read(self._kernel, record.tid)

    def _journalled(self, tid: int) -> tuple[ThreadRecord, ContainerRecord | None] | None:
        known = next(filter(None, (self._records.get((tid, knob)) for knob in THREAD_KNOBS)), None)
        return (known, self._journal.containers.records.get(known.container)) if known else None

    def _find(self, tid: int, targets: Targets) -> tuple[ThreadRecord, ContainerRecord] | None:
        for uid, pod in targets.items():
            if thread := pod.threads.get(tid):
                files = next(c for c in pod.containers if c.info.name == thread.container)
                key, kernel = files.thread_list, self._kernel
                with suppress(FileNotFoundError):
                    container = self._journal.containers.records.get(key) or ContainerRecord(
                        key, uid, kernel.identity(key), files.effective_cpus, kernel.pid_namespace
                    )
                    return ThreadRecord(tid, thread.start_ticks, thread.pid, uid, key), container
        return None

    def _steps(
        self,
        subject: ThreadRecord,
        container: ContainerRecord | None,
        setting: ThreadSetting | None,
        report: Report,
    ) -> list[_Step]:
        if container and container.pid_namespace != self._kernel.pid_namespace:
            self._inherited.check_visible(container)
        if self._kernel.start_ticks(subject.tid) != subject.start_ticks:
            raise ProcessLookupError(subject.tid)
        records = [
            self._observe(subject._replace(knob=name), container, report)
            for name, knob in in_write_order(setting)
            if name is Knob.PRIORITY
            or knob.is_asked(setting)
            or (subject.tid, name) in self._records
        ]
        if container is None or subject.pod_uid in self._drift.held_off(report.now_s):
            setting = None
        priority = next(each for each in records if each.knob is Knob.PRIORITY)
        if setting and not THREAD_KNOBS[Knob.PRIORITY].may_change(priority.baseline):
            # Whoever has made it idle or real-time has chosen how it shares a CPU.
            setting = setting._replace(short_slice=False, long_slice=False)
        steps = []
        for record in records:
            new = self._goal(record, setting, report) if setting else record.baseline
            if new != record.written[0] or record.key in self._records:
                step = record._replace(written=(record.written[0], new))
                steps.append(_Step(step, container, setting.reason if setting else Undo.RESTORE))
        return steps

    def _observe(
        self, subject: ThreadRecord, container: ContainerRecord | None, report: Report
    ) -> ThreadRecord:
        """One knob as it is now, and as it would be without us."""
        knob, ours = THREAD_KNOBS[subject.knob], self._records.get(subject.key)
        found = self._read(subject)
        own = *self._drift.own_nices(subject.pod_uid), *(container.own_nices if container else ())
        seen = knob.observe(found, ours, container, own)
        if ours and seen.overwritten:
            target = ours.pod_uid, ours.knob, str(ours.tid)
            values = knob.format(ours.written[-1]), knob.format(found)
            self._drift.record(OutsideWrite(*target, *values, Writer.PERSON), report)
        return subject._replace(baseline=seen.baseline, written=(seen.value,), cpuset=seen.cpuset)

    def _goal(self, record: ThreadRecord, setting: ThreadSetting, report: Report) -> Value:
        knob, baseline = THREAD_KNOBS[record.knob], record.baseline
        if (goal := knob.goal(setting, record)) == baseline:
            return goal
        if not self._kernel.may_lift:
            cause = "without CAP_SYS_NICE the change could not be undone"
        elif record.key not in self._records and len(self._records) >= MAX_RECORDS:
            cause = f"the limit of {MAX_RECORDS} thread settings has been reached"
        elif not knob.may_change(baseline):
            cause = f"someone else has set it to {knob.format(baseline)}"
        else:
            return goal
        _refuse(record, cause, report, 0 if self._kernel.may_lift else EPERM)
        return baseline

    def _take(self, steps: list[_Step], report: Report) -> set[tuple[int, Knob]]:
        """Journal the steps, then take them. Returns those to be tried again."""
        failed = set()
        for record, container, _ in steps:
            self._put(record)
            if container and record.written[1] != record.baseline:
                self._inherited.expect(container, record, self._drift.own_nices(record.pod_uid))
            self._inherited.note_thread(record, report.now_s)
        if any(record.written[1] != record.baseline for record, _, _ in steps):
            self._journal.save()
        for record, _, reason in steps:
            try:
                if record.written[0] == record.written[1] or self._write(record, reason, report):
                    continue
            except procfs.GONE:
                pass
            except OSError as error:
                _refuse(record, f"the kernel said: {error.strerror}", report, error.errno)
            failed.add(record.key)
        return failed


def _refuse(record: ThreadRecord, cause: str, report: Report, code: int | None = 0) -> None:
    report.refuse(record.pod_uid, record.knob, str(record.tid), cause, code)
