"""The kernel's own counters for every pod of the node, managed or not. One read for each pod."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from dbsched_agent.linux import cgroupfs, procfs
from dbsched_agent.linux.descriptors import Descriptors
from dbsched_agent.pods import PodInfo
from dbsched_agent.sensors.discovery import Discovery

MOST_THREADS = 512
"""Of a pod whose wait is asked for."""
LOOK_AGAIN_AFTER = 12
"""Readings, for a pod whose cgroup was not found."""


class Waited(NamedTuple):
    wait_s: float
    throttled_share: float


class _Queues(NamedTuple):
    wait_ns: dict[int, int]
    periods: dict[str, tuple[int, int]]


class PodCounters:
    def __init__(self, discovery: Discovery | None, descriptors: Descriptors) -> None:
        self._descriptors = descriptors
        self._discovery, self._readings = discovery, 0
        self._files: dict[str, tuple[str, str] | None] = {}
        self._usage_ns: dict[str, int] = {}
        self._queues: dict[str, _Queues] = {}

    def read(
        self, pods: Sequence[PodInfo], in_detail: Sequence[PodInfo]
    ) -> tuple[dict[str, float], dict[str, Waited]]:
        """By uid, since the last call: the CPU time of all, and the waits of some."""
        if (discovery := self._discovery) is None:
            return {}, {}
        known, usage_ns, queues = self._files, self._usage_ns, self._queues
        self._files, self._usage_ns, self._queues = {}, {}, {}
        used_s, waited = {}, {}
        for pod in pods:
            if pod.finished or not pod.containers:
                continue
            look = pod.uid not in known or self._readings % LOOK_AGAIN_AFTER == 0
            files = known.get(pod.uid) or (discovery.counters_of(pod) if look else None)
            self._files[pod.uid] = None
            with suppress(OSError, ValueError, IndexError):
                if files:
                    usage = self._descriptors.read(files[0])
                    now_ns = self._usage_ns[pod.uid] = cgroupfs.usage_ns(usage)
                    # All that a pod which has only just come has used, it has used since then.
                    new = self._readings and pod.uid not in known
                    used_s[pod.uid] = (
                        max(now_ns - usage_ns.get(pod.uid, 0 if new else now_ns), 0) / 1e9
                    )
                    self._files[pod.uid] = files
        for uid, files in known.items():
            if files and not self._files.get(uid):
                self._descriptors.release(files[0])
        for pod in in_detail:
            if files := self._files.get(pod.uid):
                now = self._queues[pod.uid] = _read_queues(files[1], discovery.version)
                waited[pod.uid] = _since(queues.get(pod.uid, now), now)
        self._readings += 1
        return used_s, waited


def _read_queues(folder: str, version: cgroupfs.Version) -> _Queues:
    queues, tids = _Queues({}, {}), []
    for each in cgroupfs.subtree(folder):
        with suppress(OSError):
            tids += cgroupfs.list_threads(f"{each}/{version.threads}").split()
            queues.periods[each] = cgroupfs.periods(cgroupfs.read(f"{each}/cpu.stat"))
    for tid in map(int, islice(tids, MOST_THREADS)):
        with suppress(*procfs.GONE):
            queues.wait_ns[tid] = procfs.schedstat(tid).wait_ns
    return queues


def _since(before: _Queues, now: _Queues) -> Waited:
    wait_ns = sum(max(ns - before.wait_ns.get(tid, ns), 0) for tid, ns in now.wait_ns.items())
    pairs = ((before.periods.get(each, counts), counts) for each, counts in now.periods.items())
    shares = ((new[1] - old[1]) / max(new[0] - old[0], 1) for old, new in pairs)
    return Waited(wait_ns / 1e9, max(shares, default=0.0))
