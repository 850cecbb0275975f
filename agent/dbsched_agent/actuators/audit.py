"""The audit log: a line for each change, or for many where they follow statements.

Standard library only, since restoring comes first.
"""

import logging
import time
from collections import Counter, deque
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from dbsched_agent.actuators.cgroup_knobs import CGROUP_KNOBS
from dbsched_agent.actuators.report import Change, Knob, Report, Writer
from dbsched_agent.actuators.thread_knobs import THREAD_KNOBS
from dbsched_control.plan import Reason

log = logging.getLogger("dbsched.audit")

KEPT_CHANGES = 32
"""For each pod and knob, so that a flurry of thread changes does not push out the weight's."""
SUMMED_S = 10.0
"""Of a pod's changes that follow statements, the first is logged, and then their number."""


class Entry(NamedTuple):
    time_s: float
    pod: str | None
    change: Change
    revision: str | None


def in_words(knob: Knob, value: str) -> str:
    return (CGROUP_KNOBS.get(knob) or THREAD_KNOBS[knob]).in_words(value)


def summary(change: Change) -> str:
    """For a person to read, such as `quota: unlimited -> 0.15 CPU`."""
    old, new = (in_words(change.knob, value) for value in (change.old, change.new))
    return f"{change.knob}: {old} -> {new}"


class Audit:
    def __init__(self) -> None:
        self.changes: Counter[Knob] = Counter()
        self.outside_writes: Counter[Writer] = Counter()
        self._names: Mapping[str, str] = {}
        self._recent: dict[tuple[str, Knob], deque[Entry]] = {}
        self._sums: dict[str, tuple[float, Counter[Knob]]] = {}
        """By pod uid: when the sum began, and the changes since."""

    def know(self, names: Mapping[str, str]) -> None:
        """Take the names of the node's pods, by uid, and forget the pods that have left."""
        self._names = names
        self._recent = {key: entries for key, entries in self._recent.items() if key[0] in names}

    def record(self, report: Report, revision: str | None) -> None:
        for change in report.changes:
            pod = self._names.get(change.pod_uid)
            about = {"pod": pod, "summary": summary(change)}
            log.info("change", extra={**about, **change._asdict(), "revision": revision})
            self.changes[change.knob] += 1
            if pod:
                recent = self._recent.setdefault(change[:2], deque(maxlen=KEPT_CHANGES))
                recent.append(Entry(time.time(), pod, change, revision))
        for write in report.outside_writes:
            pod = self._names.get(write.pod_uid)
            log.info("outside write", extra={"pod": pod, **write._asdict()})
            self.outside_writes[write.writer] += 1

    def thin_out(self, changes: list[Change], now_s: float) -> list[Change]:
        """Of changes that follow statements, count most, and return those to be recorded."""
        counting, recorded = set(self._sums), []
        for change in changes:
            if change.pod_uid in counting and change.reason != Reason.INHERITANCE:
                self.count(change.pod_uid, (change.knob,), now_s)
            else:
                self.count(change.pod_uid, (), now_s)
                recorded.append(change)
        return recorded

    def count(self, pod_uid: str, knobs: Iterable[Knob], now_s: float) -> None:
        if pod_uid not in self._sums:
            self._sums[pod_uid] = now_s, Counter()
        summed = self._sums[pod_uid][1]
        for knob in knobs:
            summed[knob] += 1
            self.changes[knob] += 1

    def flush(self, revision: str | None, now_s: float) -> None:
        for uid, (began_s, knobs) in list(self._sums.items()):
            if now_s - began_s >= SUMMED_S:
                del self._sums[uid]
                if knobs:
                    about = {"pod": self._names.get(uid), "revision": revision}
                    log.info("statement changes", extra={**about, "changes": dict(knobs)})

    def recent(self, pod: str | None) -> list[Entry]:
        entries = (entry for entries in self._recent.values() for entry in entries)
        wanted = [entry for entry in entries if pod in (None, entry.pod)]
        return sorted(wanted, key=lambda entry: entry.time_s)
