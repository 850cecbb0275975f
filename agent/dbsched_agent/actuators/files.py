"""The one writer of cgroup files.

At every moment between two writes, the weights that we have changed under one parent add up to no
more than their baselines do, and no quota stands above its parent's: what falls is written first.
"""

import errno
import os
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress

from dbsched_agent.actuators.cgroup_knobs import CGROUP_KNOBS, Want
from dbsched_agent.actuators.drift import DriftDetector
from dbsched_agent.actuators.journal import Journal
from dbsched_agent.actuators.records import FileRecord
from dbsched_agent.actuators.report import Change, OutsideWrite, Report, Undo, Writer
from dbsched_agent.linux import cgroupfs
from dbsched_agent.linux.kernel import Kernel, NotVisible
from dbsched_agent.targets import FileValue, Targets

_GONE = (errno.ENOENT, errno.ENODEV)


class FileWriter:
    def __init__(self, journal: Journal, kernel: Kernel, drift: DriftDetector) -> None:
        self._journal, self._kernel, self._drift = journal, kernel, drift
        self._files = dict(journal.files.records)
        """Those in the journal, and those back at their baselines, which a person may yet write."""

    def in_force(self) -> dict[str, FileValue]:
        records = self._journal.files.records.values()
        return {each.path: FileValue(each.written[0], each.baseline) for each in records}

    def apply(self, wanted: Mapping[str, Want], targets: Targets, report: Report) -> None:
        """Raises `JournalError` before any write if the journal will not take it."""
        for path, record in list(self._files.items()):
            pod = targets.get(record.pod_uid)
            reading = pod.readings.get(path) if pod else None
            transient = CGROUP_KNOBS[record.knob].rewritten_by_kubelet
            if not _ours(record) and (reading is None or transient):
                del self._files[path]
            elif (
                reading is None
                or record.written != (reading.value,)
                or self._drift.resized(record.pod_uid)
            ):
                self._read_back(record, report)
        for path in wanted.keys() - self._files.keys():
            uid, knob, _, _, baseline = wanted[path]
            with suppress(FileNotFoundError):
                identity = self._kernel.identity(path)
                self._rebase(FileRecord(path, uid, knob, identity, "", ()), baseline)
        if not self._goals(wanted, report.now_s):
            return

        read = {each.path for each in list(self._files.values()) if self._read_back(each, report)}
        goals = self._goals(wanted, report.now_s)
        records = [self._files[path] for path in goals if path in read]
        for record in records:
            self._journal.files.put(record._replace(written=(*record.written, goals[record.path])))
        try:
            if any(goals[record.path] != record.baseline for record in records):
                self._journal.save()
            slack = self._slack()
            for record in sorted(records, key=lambda each: _write_order(each, goals[each.path])):
                goal = goals[record.path]
                reason = wanted[record.path].reason if goal != record.baseline else Undo.RESTORE
                parent = _parent(record.path)
                if goal == record.baseline or _growth(record, goal) <= max(slack[parent], 0):
                    self._write(record, goal, reason, report)
                    slack[parent] -= _growth(record, self._files[record.path].written[0])
        finally:
            for record in records:
                self._keep(self._files[record.path])

    def _goals(self, wanted: Mapping[str, Want], now_s: float) -> dict[str, str]:
        """The files that should change, and to what."""
        held = self._drift.held_off(now_s)
        goals = {}
        for path, record in self._files.items():
            want = wanted.get(path)
            if want is None or want.baseline != record.baseline or record.pod_uid in held:
                goals[path] = record.baseline
            elif self._drift.mid_resize(record.pod_uid, now_s):
                # Between our last look and our write, the kubelet's could be lost.
                goals[path] = record.written[0]
            else:
                goals[path] = want.value
        weights = [each for each in self._files.values() if _zero_sum(each)]
        goals |= _within_budget(weights, goals)
        return {path: goal for path, goal in goals.items() if goal != self._files[path].written[0]}

    def _rebase(self, record: FileRecord, baseline: str) -> None:
        witness = cgroupfs.child_weights(record.path) if _zero_sum(record) else ()
        self._keep(record._replace(baseline=baseline, written=(baseline,), witness=witness))

    def _keep(self, record: FileRecord) -> None:
        self._files[record.path] = record
        if _ours(record):
            self._journal.files.put(record)
        else:
            self._journal.files.drop(record.path)

    def _read_back(self, record: FileRecord, report: Report) -> bool:
        """See what a file holds, and who put it there. False if that cannot be known."""
        path = record.path
        try:
            if not self._kernel.exists(path, record.identity):
                raise OSError(errno.ENOENT, path)
            found = cgroupfs.read_setting(path)
        except OSError as error:
            if error.errno in _GONE:
                del self._files[path]
                self._journal.files.drop(path)
            else:
                _refuse(record, error, report)
            return False
        resized = found != record.baseline and _shows_resize(record, found)
        if found in record.written and not resized:
            self._keep(record._replace(written=(found,)))
            return True
        folder, expected = os.path.dirname(path), record.written[-1]
        write = OutsideWrite(record.pod_uid, record.knob, folder, expected, found, Writer.PERSON)
        if resized:
            self._drift.record(write._replace(writer=Writer.RESIZE), report)
        elif found in (record.baseline, CGROUP_KNOBS[record.knob].in_systemd(record.baseline)):
            self._drift.record(write._replace(writer=Writer.RESET), report)
        else:
            self._drift.record_unexplained(write, report)
        self._rebase(record, found)
        return True

    def _write(self, record: FileRecord, goal: str, reason: str, report: Report) -> None:
        path, (old,) = record.path, record.written
        undoing = goal == record.baseline
        try:
            # The next read-back deals with whoever has written since the last.
            if cgroupfs.read_setting(path) != old:
                return
            goal = self._put(path, goal)
        except OSError as error:
            if error.errno not in _GONE:
                _refuse(record, error, report)
            return
        baseline = goal if undoing else record.baseline
        self._files[path] = record._replace(baseline=baseline, written=(goal,))
        folder = os.path.dirname(path)
        report.changes.append(Change(record.pod_uid, record.knob, folder, old, goal, reason))

    def _put(self, path: str, setting: str) -> str:
        try:
            self._kernel.write(path, cgroupfs.format_setting(path, setting))
        except OSError as error:
            if setting or error.errno != errno.ENOSPC:
                raise
            # An empty cpuset follows its parent's, but cannot be emptied again while it has tasks.
            return self._put(path, cgroupfs.inherited_cpus(path))
        return setting

    def _slack(self) -> Counter[str]:
        """By parent, how far a pod's weight may grow: as much as its siblings' have shrunk."""
        slack = Counter[str]()
        for record in self._files.values():
            slack[_parent(record.path)] += _growth(record, record.baseline)
        return slack


def _growth(record: FileRecord, setting: str) -> int:
    """What this setting would add to the weights under its parent."""
    return int(setting) - int(record.written[0]) if _zero_sum(record) else 0


def _within_budget(weights: Iterable[FileRecord], goals: Mapping[str, str]) -> dict[str, str]:
    """Scale back raises that lowerings no longer pay for: a pod may have left, or been reset."""
    shifts = {each: int(goals[each.path]) - int(each.baseline) for each in weights}
    raised, lowered = Counter[str](), Counter[str]()
    for record, shift in shifts.items():
        (raised if shift > 0 else lowered)[_parent(record.path)] += abs(shift)
    return {
        record.path: str(int(record.baseline) + shift * lowered[parent] // raised[parent])
        for record, shift in shifts.items()
        if shift > 0 and raised[parent := _parent(record.path)] > lowered[parent]
    }


def _write_order(record: FileRecord, goal: str) -> tuple[int, int]:
    """Lower from the inside out; then raise from the outside in, up to baselines first."""
    depth, size = record.path.count("/"), CGROUP_KNOBS[record.knob].size
    new, old, baseline = size(goal), size(record.written[0]), size(record.baseline)
    if new < old:
        return 0, -depth
    return (1 + (_zero_sum(record) and new > baseline), depth) if new else (0, 0)


def _shows_resize(record: FileRecord, found: str) -> bool:
    """A resize to the very weight that we wrote leaves no trace in the pod's own file."""
    if not _zero_sum(record):
        return False
    containers = cgroupfs.child_weights(record.path)
    return (
        len(containers) >= len(record.witness)
        and containers != record.witness
        and cgroupfs.adds_up(record.path, containers, int(found))
        and not cgroupfs.adds_up(record.path, containers, int(record.baseline))
    )


def _zero_sum(record: FileRecord) -> bool:
    return CGROUP_KNOBS[record.knob].zero_sum


def _ours(record: FileRecord) -> bool:
    return record.written != (record.baseline,)


def _parent(path: str) -> str:
    return path.rsplit("/", 2)[0]


def _refuse(record: FileRecord, error: OSError, report: Report) -> None:
    cause = str(error) if isinstance(error, NotVisible) else f"the kernel said: {error.strerror}"
    report.refuse(record.pod_uid, record.knob, os.path.dirname(record.path), cause, error.errno)
