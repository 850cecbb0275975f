"""Which of the pods under `otherPods` are worth watching: those that use more than they request.

Nothing may be taken from the rest, so each costs one read a tick, and wakes at its baseline.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from heapq import nlargest
from math import inf

from dbsched_agent.pods import PodInfo
from dbsched_agent.registry import ManagedPod
from dbsched_agent.sensors.counters import PodCounters
from dbsched_control.signals.groups import NOTICEABLE_CORES

MOST_WATCHED = 32
WATCHED_FOR_S = 300.0
"""After its last excess, so that the next burst of a bursty pod is met at the first tick."""
EXCUSED_FOR_S = 600.0
"""After a failed probe or a restart, which may have been our doing."""


@dataclass(slots=True)
class _Excess:
    info: PodInfo
    cores: float = 0.0
    """The most that it has used beyond its request."""
    until_s: float = -inf
    excused_until_s: float = -inf


class OtherPods:
    def __init__(self, counters: PodCounters) -> None:
        self._counters, self._read_s = counters, -inf
        self._excess: dict[str, _Excess] = {}

    def split(
        self,
        pods: Mapping[str, ManagedPod],
        everyone: Sequence[PodInfo],
        now_s: float,
        time_s: float,
    ) -> tuple[Mapping[str, ManagedPod], list[ManagedPod]]:
        """The pods to watch, by uid, and the other pods that need no watching."""
        others = {uid: pod.info for uid, pod in pods.items() if pod.entry.takes_other_pods}
        if not others:
            self._read_s, self._excess = -inf, {}
            return pods, []
        self._follow(others, self._counters.read(everyone, ())[0], now_s)
        busiest = set(nlargest(MOST_WATCHED, self._excess, lambda uid: self._excess[uid].cores))
        watched, unwatched = {}, []
        for uid, pod in pods.items():
            if uid in busiest and (why := _excuse(self._excess[uid], now_s, time_s)):
                watched[uid] = replace(pod, excused=why)
            elif uid in busiest or uid not in others:
                watched[uid] = pod
            else:
                unwatched.append(pod)
        return watched, unwatched

    def _follow(
        self, others: Mapping[str, PodInfo], used_s: Mapping[str, float], now_s: float
    ) -> None:
        elapsed_s, self._read_s = max(now_s - self._read_s, 1e-3), now_s
        for uid, info in others.items():
            usage_cores = used_s.get(uid, 0.0) / elapsed_s
            if usage_cores > NOTICEABLE_CORES and (
                (cores := usage_cores - info.request_cores) > NOTICEABLE_CORES
            ):
                excess = self._excess.setdefault(uid, _Excess(info))
                excess.cores, excess.until_s = max(excess.cores, cores), now_s + WATCHED_FOR_S
        self._excess = {
            uid: each
            for uid, each in self._excess.items()
            if uid in others and now_s < max(each.until_s, each.excused_until_s)
        }
        for uid, excess in self._excess.items():
            was, now = excess.info, others[uid]
            if now.restarts > was.restarts or (was.ready and not now.ready):
                excess.excused_until_s = now_s + EXCUSED_FOR_S
            excess.info = now


def _excuse(excess: _Excess, now_s: float, time_s: float) -> str | None:
    if now_s < excess.excused_until_s:
        return "it has lately restarted or failed a probe"
    if not excess.info.ready or time_s < excess.info.starting_until_s:
        return "it is starting, or not ready"
    return None
