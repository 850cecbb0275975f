"""Which of the teams' pods may be favoured over other owners' pods.

A team names its own classes and SLOs, so neither can be taken at its word. Its request can: the
scheduler has set that much aside. So each team has a token bucket, which fills at the rate of its
request, and which its pods with latency-bound work drain. They drain it with all that they use,
since a pod's reports ride on the same weight as its transactions.
"""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from dbsched_control.signals.groups import LATENCY_BOUND, elapsed_s
from dbsched_control.snapshot import Snapshot

BURST_S = 5.0
"""A bucket holds this many seconds of a team's request."""
_LATENCY_BOUND = np.array(LATENCY_BOUND)


class TeamTracker:
    def __init__(self) -> None:
        self._credit_core_s: dict[str, float] = {}

    def mark(self, snapshot: Snapshot, last: Snapshot | None) -> Snapshot:
        """The same snapshot, in which each team's pod says whether it is `unfavoured`."""
        pods, tasks = snapshot.pods, snapshot.tasks
        before, self._credit_core_s = self._credit_core_s, {}
        if not any(pod.team for pod in pods):
            return snapshot
        serving = {index for index, pod in enumerate(pods) if pod.work_class.latency_bound}
        with_tasks = np.unique(tasks.container[_LATENCY_BOUND[tasks.rank]]).tolist()
        serving.update(snapshot.containers[index].pod for index in with_tasks)
        requested, used = (
            defaultdict[str | None, float](float),
            defaultdict[str | None, float](float),
        )
        for pod in pods:
            requested[pod.team] += pod.request_cores
        for container in snapshot.containers:
            if container.pod in serving:
                used[pods[container.pod].team] += container.usage_cores
        for team in filter(None, requested):
            was, size = before.get(team, 0.0), BURST_S * requested[team]
            credit = was + (requested[team] - used[team]) * elapsed_s(snapshot, last)
            # All that it overdraws while it is favoured must be paid back. Later use is its share.
            deepest = credit if was > 0 else min(was, -size)
            self._credit_core_s[team] = min(max(credit, deepest), size)
        marked = (
            replace(pod, unfavoured=True)
            if pod.team and not (index in serving and self._credit_core_s[pod.team] > 0)
            else pod
            for index, pod in enumerate(pods)
        )
        return replace(snapshot, pods=tuple(marked))
