"""The one writer of threads' priorities and affinities."""

from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from dbsched_agent.actuators import attributes
from dbsched_agent.actuators.drift import DriftDetector
from dbsched_agent.actuators.inherited import InheritedSettings
from dbsched_agent.actuators.journal import Journal
from dbsched_agent.actuators.kernel import Kernel
from dbsched_agent.actuators.records import ContainerRecord, ThreadRecord, Value
from dbsched_agent.actuators.report import Change, Knob, OutsideWrite, Refusal, Report, Undo, Writer
from dbsched_agent.linux import cgroupfs, procfs
from dbsched_agent.targets import Targets
from dbsched_control.plan import PriorityLevel, ThreadSetting

KNOBS = (Knob.PRIORITY, Knob.AFFINITY)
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


class ThreadWriter:
    def __init__(self, journal: Journal, kernel: Kernel, drift: DriftDetector) -> None:
        self._journal, self._kernel, self._drift = journal, kernel, drift
        self._records = journal.threads.records
        self.heirs = InheritedSettings(journal, kernel)
        self._settled: dict[int, ThreadSetting] = {}
        """What was last asked of each thread, and has been done as far as it can be."""
        self._unsettled = self.tids()
        self._turns: deque[tuple[int, Knob]] = deque()
        for record in self._records.values():
            self.heirs.relate(record, drift.now_s)

    def tids(self) -> set[int]:
        return {tid for tid, _ in self._records}

    def read_back(self) -> None:
        """Check the next few threads. `apply` then deals with those that have ended or changed."""
        self._turns = self._turns or deque(self._records)
        for _ in range(min(len(self._turns), READ_BACK_PER_TICK)):
            if record := self._records.get(self._turns.popleft()):
                with suppress(*procfs.GONE):
                    if (attributes.read(self._kernel, *record.key),) == record.written:
                        continue
                self._unsettled.add(record.tid)

    def apply(self, wanted: Mapping[int, ThreadSetting], targets: Targets, report: Report) -> None:
        """Raises `JournalError` before any write if the journal will not take it."""
        if wanted != self._settled:
            self._unsettled |= {tid for tid, _ in wanted.items() ^ self._settled.items()}
        steps: list[_Step] = []
        touched, done = set(), set()
        for subject, container in self._subjects(wanted, targets, report):
            touched.add(subject.container)
            try:
                steps += self._steps(subject, container, wanted.get(subject.tid), report)
            except procfs.GONE:
                self.heirs.relate(subject, self._drift.now_s, alive=False)
                for knob in KNOBS:
                    self._journal.threads.drop((subject.tid, knob))
            except OSError as error:
                _refuse(subject, str(error), report)
                continue
            done.add(subject.tid)
        failed = self._take(steps, report)
        # Before their records go, since those are the trail that leads to their heirs.
        for key in touched:
            self.heirs.sweep(key, self._drift.now_s, report)
        for record in (step.record for step in steps if step.record.key not in failed):
            if record.written[1] == record.baseline:
                self._journal.threads.drop(record.key)
            else:
                self._journal.threads.put(record._replace(written=record.written[1:]))
        done -= {tid for tid, _ in failed}
        self._unsettled -= done
        self._settled |= {tid: wanted[tid] for tid in done if tid in wanted}

    def _subjects(
        self, wanted: Mapping[int, ThreadSetting], targets: Targets, report: Report
    ) -> Iterator[tuple[ThreadRecord, ContainerRecord | None]]:
        """The unsettled threads that we have changed, or are asked to."""
        room, swept = NEW_PER_APPLY, set()
        for tid in sorted(self._unsettled):
            self._settled.pop(tid, None)
            if known := next(filter(None, (self._records.get((tid, k)) for k in KNOBS)), None):
                yield known, self._journal.containers.records.get(known.container)
            elif tid in wanted and room and (new := self._find(tid, targets)):
                room -= 1
                # What a new thread has inherited must not be taken for its baseline.
                if new[1].key not in swept:
                    swept.add(new[1].key)
                    self.heirs.sweep(new[1].key, self._drift.now_s, report)
                yield new
            else:
                self._unsettled.discard(tid)

    def _find(self, tid: int, targets: Targets) -> tuple[ThreadRecord, ContainerRecord] | None:
        for uid, pod in targets.items():
            if thread := pod.threads.get(tid):
                files = next(c for c in pod.files.containers if c.info.name == thread.container)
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
            self.heirs.present(container)
        if self._kernel.start_ticks(subject.tid) != subject.start_ticks:
            raise ProcessLookupError(subject.tid)
        confined = (setting and setting.cpus) or (subject.tid, Knob.AFFINITY) in self._records
        knobs = KNOBS if confined else KNOBS[:1]
        records = [self._look(subject._replace(knob=knob), container, report) for knob in knobs]
        if container is None or subject.pod_uid in self._drift.held_off():
            setting = None
        steps = []
        for record in records:
            new = self._goal(record, setting, report) if setting else record.baseline
            if new != record.written[0] or record.key in self._records:
                step = record._replace(written=(record.written[0], new))
                steps.append(_Step(step, container, setting.reason if setting else Undo.RESTORE))
        return steps

    def _look(
        self, subject: ThreadRecord, container: ContainerRecord | None, report: Report
    ) -> ThreadRecord:
        """One knob as it is now, and as it would be without us."""
        record, found = self._records.get(subject.key), attributes.read(self._kernel, *subject.key)
        if subject.knob is Knob.PRIORITY:
            own_nices = self._drift.own_nices(subject.pod_uid)
            cpuset, finding = "", attributes.find_priority(found, record, own_nices)
        else:
            cpuset = record.cpuset if record else ""
            with suppress(OSError):
                cpuset = cgroupfs.read_setting(container.effective_cpus) if container else cpuset
            finding = attributes.find_affinity(found, cpuset, record)
        if record and finding.overwritten:
            expected, seen = (attributes.spell(record.knob, v) for v in (record.written[-1], found))
            target = (record.pod_uid, record.knob, str(record.tid))
            self._drift.notice(OutsideWrite(*target, expected, seen, Writer.PERSON), report)
        return subject._replace(baseline=finding.baseline, written=(finding.value,), cpuset=cpuset)

    def _goal(self, record: ThreadRecord, setting: ThreadSetting, report: Report) -> Value:
        baseline, cause = record.baseline, None
        if record.knob is Knob.AFFINITY:
            goal = attributes.confined(setting.cpus or (), baseline, record.cpuset)
        else:
            goal = attributes.at_level(setting.level, baseline)
            if setting.level is PriorityLevel.NORMAL:
                return baseline
            if not attributes.movable(baseline):
                cause = f"someone else has set it to {attributes.spell(record.knob, baseline)}"
        if not self._kernel.may_lift:
            cause = "without CAP_SYS_NICE the change could not be undone"
        elif record.key not in self._records and len(self._records) >= MAX_RECORDS:
            cause = f"the limit of {MAX_RECORDS} thread settings has been reached"
        if cause and goal != baseline:
            _refuse(record, cause, report)
            return baseline
        return goal

    def _take(self, steps: list[_Step], report: Report) -> set[tuple[int, Knob]]:
        """Journal the steps, then take them. Returns those to be tried again."""
        now_s, failed, demoted = self._drift.now_s, set(), {}
        for record, container, _ in steps:
            self._journal.threads.put(record)
            if container and record.written[1] != record.baseline:
                self.heirs.expect(container, record)
                if record.knob is Knob.PRIORITY and record.written[1][0] == attributes.BATCH:
                    demoted[container.key] = container, record
            self.heirs.relate(record, now_s)
        for container, record in demoted.values():
            for heir in attributes.reniced_heirs(record, self._drift.own_nices(record.pod_uid)):
                self.heirs.expect(container, heir)
        if any(record.written[1] != record.baseline for record, _, _ in steps):
            self._journal.save()
        for record, _, reason in steps:
            (tid, knob), (old, new) = record.key, record.written
            if old == new:
                continue
            try:
                # The next call deals with whoever has written since we looked.
                seen = attributes.read(self._kernel, tid, knob)
                if seen == (old or cgroupfs.parse_cpus(record.cpuset)):
                    attributes.move(self._kernel, tid, knob, old, new)
                    values = attributes.spell(knob, old), attributes.spell(knob, new)
                    report.changes.append(Change(record.pod_uid, knob, str(tid), *values, reason))
                    continue
            except procfs.GONE:
                pass
            except OSError as error:
                _refuse(record, f"the kernel said: {error.strerror}", report)
            failed.add(record.key)
        return failed


def _refuse(record: ThreadRecord, cause: str, report: Report) -> None:
    report.refuse(Refusal(record.pod_uid, record.knob, str(record.tid), cause))
