"""Tells a resize or a database's own write from a person's, and keeps us off a person's pod."""

import math
from collections.abc import Collection

from dbsched_agent.actuators.report import OutsideWrite, Report, Writer
from dbsched_agent.targets import Targets

HOLD_OFF_S = 300.0
RESIZE_S = 10.0
"""A write this soon after the last sign of a resize is the kubelet's."""
GRACE_S = 2.0
"""The kubelet may write before we hear of a resize, so a person is not blamed for this long."""


class DriftDetector:
    def __init__(self) -> None:
        self._targets: Targets = {}
        self._resized_s: dict[str, float] = {}
        self._resizing_since_s: dict[str, float] = {}
        self._unexplained: list[tuple[float, OutsideWrite]] = []
        self._held_until_s: dict[str, float] = {}

    def update(self, targets: Targets, report: Report) -> None:
        """Take in what the API server now says of the pods."""
        now_s, before = report.now_s, self._targets
        self._targets = targets
        self._resized_s = {uid: s for uid, s in self._resized_s.items() if now_s - s < RESIZE_S}
        for uid, pod in targets.items():
            if pod.info.resizing or before.get(uid, pod).info.cpu_sizes != pod.info.cpu_sizes:
                self._resized_s[uid] = now_s
        resizing = (uid for uid, pod in targets.items() if pod.info.resizing)
        self._resizing_since_s = {uid: self._resizing_since_s.get(uid, now_s) for uid in resizing}
        self._held_until_s = {uid: s for uid, s in self._held_until_s.items() if s > now_s}
        self.attribute(report, now_s - GRACE_S)

    def own_nices(self, pod_uid: str) -> Collection[int]:
        return self._targets[pod_uid].own_nices if pod_uid in self._targets else ()

    def resized(self, pod_uid: str) -> bool:
        return pod_uid in self._resized_s

    def mid_resize(self, pod_uid: str, now_s: float) -> bool:
        """The kubelet could write at any moment. A resize that is stuck does not count."""
        return now_s - self._resizing_since_s.get(pod_uid, -math.inf) < RESIZE_S

    def held_off(self, now_s: float) -> set[str]:
        held = {uid for uid, until_s in self._held_until_s.items() if until_s > now_s}
        return held | {write.pod_uid for _, write in self._unexplained}

    def record(self, write: OutsideWrite, report: Report) -> None:
        report.outside_writes.append(write)
        if write.writer is Writer.PERSON:
            self._held_until_s[write.pod_uid] = report.now_s + HOLD_OFF_S

    def record_unexplained(self, write: OutsideWrite, report: Report) -> None:
        """It is a person's, unless a resize explains it in time."""
        self._unexplained.append((report.now_s, write))
        self.attribute(report, -math.inf)

    def attribute(self, report: Report, seen_by_s: float) -> None:
        """Put unexplained writes down to a resize, or to a person if they were seen by then."""
        unexplained, self._unexplained = self._unexplained, []
        for seen_s, write in unexplained:
            if self.resized(write.pod_uid):
                self.record(write._replace(writer=Writer.RESIZE), report)
            elif seen_s <= seen_by_s:
                self.record(write, report)
            else:
                self._unexplained.append((seen_s, write))
