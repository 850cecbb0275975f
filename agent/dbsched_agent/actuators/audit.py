"""The audit log: one line for each change. Standard library only, since restoring comes first."""

import logging
import time
from collections import Counter, deque
from collections.abc import Mapping
from typing import NamedTuple

from dbsched_agent.actuators.cgroup_knobs import CGROUP_KNOBS
from dbsched_agent.actuators.report import Change, Knob, Report, Writer
from dbsched_agent.actuators.thread_knobs import THREAD_KNOBS

log = logging.getLogger("dbsched.audit")

KEPT_CHANGES = 32
"""For each pod and knob, so that a flurry of thread changes does not push out the weight's."""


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

    def recent(self, pod: str | None) -> list[Entry]:
        entries = (entry for entries in self._recent.values() for entry in entries)
        wanted = [entry for entry in entries if pod in (None, entry.pod)]
        return sorted(wanted, key=lambda entry: entry.time_s)
