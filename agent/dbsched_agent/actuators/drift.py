"""Tells a resize or a database's own write from a person's, and keeps us off a person's pod."""

import math
from collections.abc import Collection

from dbsched_agent.actuators.report import OutsideWrite, Report, Writer
from dbsched_agent.targets import Targets

HOLD_OFF_S = 300.0
RESIZE_S = 10.0
"""A write this soon after the last sign of a resize is the kubelet's."""
VERDICT_S = 2.0
"""The kubelet may write before we hear of a resize, so a person is not blamed for this long."""


class DriftDetector:
    def __init__(self) -> None:
        self.now_s = 0.0
        self._targets: tuple[Targets, Targets] = {}, {}
        """Of this tick and the one before, since a pod is restored just after it is dropped."""
        self._sizes: dict[str, object] = {}
        self._resized_s: dict[str, float] = {}
        self._resizing_since_s: dict[str, float] = {}
        self._doubts: list[tuple[float, OutsideWrite]] = []
        self._held_until_s: dict[str, float] = {}

    def follow(self, targets: Targets, report: Report) -> None:
        """Take in what the API server now says of the pods."""
        now_s, self._targets = self.now_s, (targets, self._targets[0])
        infos = {uid: target.files.info for uid, target in targets.items()}
        self._resized_s = {uid: s for uid, s in self._resized_s.items() if now_s - s < RESIZE_S}
        for uid, info in infos.items():
            if info.resizing or self._sizes.get(uid, info.cpu_sizes) != info.cpu_sizes:
                self._resized_s[uid] = now_s
        self._sizes = {uid: info.cpu_sizes for uid, info in infos.items()}
        self._resizing_since_s = {
            uid: self._resizing_since_s.get(uid, now_s)
            for uid, info in infos.items()
            if info.resizing
        }
        self._held_until_s = {uid: s for uid, s in self._held_until_s.items() if s > now_s}
        self.judge(report, now_s - VERDICT_S)

    def own_nices(self, pod_uid: str) -> Collection[int]:
        return next((each[pod_uid].own_nices for each in self._targets if pod_uid in each), ())

    def resized(self, pod_uid: str) -> bool:
        return pod_uid in self._resized_s

    def mid_resize(self, pod_uid: str) -> bool:
        """The kubelet could write at any moment. A resize that is stuck does not count."""
        return self.now_s - self._resizing_since_s.get(pod_uid, -math.inf) < RESIZE_S

    def notice(self, write: OutsideWrite, report: Report) -> None:
        report.outside_writes.append(write)
        if write.writer is Writer.PERSON:
            self._held_until_s[write.pod_uid] = self.now_s + HOLD_OFF_S

    def doubt(self, write: OutsideWrite, report: Report) -> None:
        """A write that is a person's unless a resize explains it."""
        self._doubts.append((self.now_s, write))
        self.judge(report, -math.inf)

    def judge(self, report: Report, made_by_s: float) -> None:
        """Close the doubts that a resize has explained, and those raised by this time."""
        doubts, self._doubts = self._doubts, []
        for raised_s, write in doubts:
            if self.resized(write.pod_uid):
                self.notice(write._replace(writer=Writer.RESIZE), report)
            elif raised_s <= made_by_s:
                self.notice(write, report)
            else:
                self._doubts.append((raised_s, write))

    def held_off(self, now_s: float | None = None) -> set[str]:
        now_s = self.now_s if now_s is None else now_s
        held = {uid for uid, until_s in self._held_until_s.items() if until_s > now_s}
        return held | {write.pod_uid for _, write in self._doubts}
