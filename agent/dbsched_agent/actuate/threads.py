"""The one writer of threads' priorities and affinities."""

from collections import deque
from collections.abc import Mapping
from typing import NamedTuple

from dbsched_agent.actuate import priority
from dbsched_agent.actuate.heirs import Heirs
from dbsched_agent.actuate.journal import Journal
from dbsched_agent.actuate.kernel import Kernel
from dbsched_agent.actuate.outsiders import Outsiders
from dbsched_agent.actuate.records import ANY_CPU, ContainerRecord, ThreadRecord, Value
from dbsched_agent.actuate.report import Change, Knob, OutsideWrite, Refusal, Report, Undo, Writer
from dbsched_agent.node import cgroupfs, procfs
from dbsched_agent.node.targets import Targets
from dbsched_control.plan import Rung, ThreadSetting

KNOBS = (Knob.PRIORITY, Knob.AFFINITY)
MAX_RECORDS = 20_000
NEW_PER_APPLY = 500
"""The rest wait for the next call, so that a lift is never long behind demotions."""
READ_BACK_PER_TICK = 256


class _Step(NamedTuple):
    record: ThreadRecord
    """Its `written` is what the thread has now, then what it should have."""
    container: ContainerRecord | None
    reason: str


class ThreadWriter:
    def __init__(self, journal: Journal, kernel: Kernel, outsiders: Outsiders) -> None:
        self._journal, self._kernel, self._outsiders = journal, kernel, outsiders
        self._records = journal.threads.records
        self.heirs = Heirs(journal, kernel)
        self._settled: dict[int, ThreadSetting] = {}
        """What was last asked of each thread, and has been done as far as it can be."""
        self._unsettled = {tid for tid, _ in self._records}
        self._turns: deque[tuple[int, Knob]] = deque()
        for record in self._records.values():
            self.heirs.relate(record, outsiders.now_s)

    def tids(self) -> set[int]:
        return {tid for tid, _ in self._records}

    def read_back(self) -> None:
        """Check the next few threads. `apply` then deals with those that have ended or changed."""
        self._turns = self._turns or deque(self._records)
        for _ in range(min(len(self._turns), READ_BACK_PER_TICK)):
            if record := self._records.get(self._turns.popleft()):
                try:
                    if (self._read(record),) == record.written:
                        continue
                except procfs.GONE:
                    pass
                self._unsettled.add(record.tid)

    def apply(self, wanted: Mapping[int, ThreadSetting], targets: Targets, report: Report) -> None:
        """Raises `JournalError` before any write if the journal will not take it."""
        settled, now_s = self._settled, self._outsiders.now_s
        if wanted != settled:
            self._unsettled |= {tid for tid, _ in wanted.items() ^ settled.items()}
        steps: list[_Step] = []
        swept: set[str] = set()
        room, touched, done = NEW_PER_APPLY, set(), set()
        for tid in sorted(self._unsettled):
            records = [self._records[tid, knob] for knob in KNOBS if (tid, knob) in self._records]
            if not records and tid in wanted and (room := room - 1) < 0:
                continue
            subject = records[0] if records else None
            try:
                if subject:
                    container = self._journal.containers.records.get(subject.container)
                    touched.add(subject.container)
                elif tid in wanted and (found := self._find(tid, targets)):
                    subject, container = found
                    # What a new thread has inherited must not be taken for its baseline.
                    if container.key not in swept:
                        swept.add(container.key)
                        self.heirs.sweep(container.key, now_s, report)
                if subject:
                    steps += self._steps(subject, container, wanted.get(tid), report)
            except procfs.GONE:
                self._bury(records)
            except OSError as error:
                assert subject is not None
                _refuse(subject, str(error), report)
                continue
            done.add(tid)
        failed = self._take(steps, report)
        # Before their records go, since those are the trail that leads to their heirs.
        for key in touched:
            self.heirs.sweep(key, now_s, report)
        for record, _, _ in steps:
            if record.key not in failed:
                self._keep(record._replace(written=record.written[1:]))
        for tid in done - {tid for tid, _ in failed}:
            self._unsettled.discard(tid)
            settled.pop(tid, None)
            if tid in wanted:
                settled[tid] = wanted[tid]

    def _find(self, tid: int, targets: Targets) -> tuple[ThreadRecord, ContainerRecord] | None:
        for uid, pod in targets.items():
            thread = pod.threads.get(tid)
            for files in pod.files.containers if thread else ():
                if thread and files.info.name == thread.container:
                    key, kernel = files.thread_list, self._kernel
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
        now = [self._priority(subject, report)]
        if (setting and setting.cpus) or (subject.tid, Knob.AFFINITY) in self._records:
            now.append(self._affinity(subject, container, report))
        if subject.pod_uid in self._outsiders.held_off(self._outsiders.now_s):
            setting = None
        steps = []
        for record in now:
            goal = self._goal(record, setting, report) if setting and container else None
            new = record.baseline if goal is None else goal
            reason = setting.reason if setting else Undo.RESTORE
            if new != record.written[0] or record.key in self._records:
                step = record._replace(written=(record.written[0], new))
                steps.append(_Step(step, container, reason))
        return steps

    def _priority(self, subject: ThreadRecord, report: Report) -> ThreadRecord:
        """As it is now, and as it would be without us."""
        baseline = found = self._kernel.priority(subject.tid)
        if record := self._records.get((subject.tid, Knob.PRIORITY)):
            baseline = priority.without_us(found, record)
            halfway = len(record.written) > 1 and baseline == record.baseline
            if found not in record.written and not halfway:
                self._notice(record, found, Writer.PERSON, report)
        return subject._replace(knob=Knob.PRIORITY, baseline=baseline, written=(found,), cpuset="")

    def _affinity(
        self, subject: ThreadRecord, container: ContainerRecord | None, report: Report
    ) -> ThreadRecord:
        cpuset = cgroupfs.read_setting(
            container.effective_cpus if container else cgroupfs.ONLINE_CPUS
        )
        allowed, found = cgroupfs.parse_cpus(cpuset), self._kernel.affinity(subject.tid)
        baseline = ANY_CPU if found == allowed else found
        held = baseline
        if record := self._records.get((subject.tid, Knob.AFFINITY)):
            # A change of cpuset cuts a thread's affinity down to it or, before Linux 6.2, wipes it.
            cut = [tuple(cpu for cpu in each if cpu in allowed) for each in record.written]
            if baseline in record.written and not baseline:
                pass
            elif found in cut or (cpuset != record.cpuset and found == allowed):
                baseline, held = record.baseline, found
            elif baseline != record.baseline or len(record.written) == 1:
                self._notice(record, found, Writer.PERSON, report)
        return subject._replace(
            knob=Knob.AFFINITY, baseline=baseline, written=(held,), cpuset=cpuset
        )

    def _goal(self, record: ThreadRecord, setting: ThreadSetting, report: Report) -> Value | None:
        """What a setting asks of one knob; None to leave it at its baseline."""
        if record.knob is Knob.AFFINITY:
            allowed = record.baseline or cgroupfs.parse_cpus(record.cpuset)
            goal = tuple(cpu for cpu in allowed if cpu in (setting.cpus or ()))
            if not goal or goal == allowed:
                return None
        elif setting.rung is Rung.NORMAL:
            return None
        elif not priority.movable(record.baseline):
            own = priority.spell(record.knob, record.baseline)
            return _refuse(record, f"someone else has set it to {own}", report)
        else:
            goal = priority.at_rung(setting.rung, record.baseline)
        if not self._kernel.may_lift:
            return _refuse(record, "without CAP_SYS_NICE the change could not be undone", report)
        if record.key not in self._records and len(self._records) >= MAX_RECORDS:
            return _refuse(record, f"{MAX_RECORDS} thread settings are in force already", report)
        return goal

    def _take(self, steps: list[_Step], report: Report) -> set[tuple[int, Knob]]:
        """Journal the steps, then take them. Returns those to be tried again."""
        now_s, failed = self._outsiders.now_s, set()
        for record, container, _ in steps:
            self._journal.threads.put(record)
            self.heirs.relate(record, now_s)
            if container and record.written[1] != record.baseline:
                self.heirs.expect(container, record, now_s)
        if any(record.written[1] != record.baseline for record, _, _ in steps):
            self._journal.save()
        for record, _, reason in steps:
            old, new = record.written
            try:
                if old == new:
                    continue
                if self._read(record) != (old or cgroupfs.parse_cpus(record.cpuset)):
                    failed.add(record.key)
                    continue
                priority.move(self._kernel, record.tid, record.knob, old, new)
            except OSError as error:
                failed.add(record.key)
                if not isinstance(error, procfs.GONE):
                    _refuse(record, f"the kernel said: {error.strerror}", report)
                continue
            values = priority.spell(record.knob, old), priority.spell(record.knob, new)
            report.changes.append(
                Change(record.pod_uid, record.knob, str(record.tid), *values, reason)
            )
        return failed

    def _read(self, record: ThreadRecord) -> Value:
        read = self._kernel.priority if record.knob is Knob.PRIORITY else self._kernel.affinity
        return read(record.tid)

    def _keep(self, record: ThreadRecord) -> None:
        if record.written == (record.baseline,):
            self._journal.threads.drop(record.key)
        else:
            self._journal.threads.put(record)

    def _bury(self, records: list[ThreadRecord]) -> None:
        for record in records:
            self.heirs.relate(record, self._outsiders.now_s, alive=False)
            self._journal.threads.drop(record.key)

    def _notice(self, record: ThreadRecord, found: Value, writer: Writer, report: Report) -> None:
        values = (priority.spell(record.knob, each) for each in (record.written[-1], found))
        write = OutsideWrite(record.pod_uid, record.knob, str(record.tid), *values, writer)
        self._outsiders.notice(write, report)


def _refuse(record: ThreadRecord, cause: str, report: Report) -> None:
    report.refusals.append(Refusal(record.pod_uid, record.knob, str(record.tid), cause))
