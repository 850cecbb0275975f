"""A cap leaves CPU idle, so it goes only on a proven rival, and never below its floor or due."""

from collections.abc import Mapping

from dbsched_control.signals import Signals
from dbsched_control.signals.groups import SLIGHT_CORES
from dbsched_control.snapshot import overlap

DUE_MARGIN = 1.25
"""A quota is not all used: the pod waits for its turns too."""


def grant_caps(
    signals: Signals, wanted: Mapping[str, float], pod_shares: Mapping[str, float]
) -> dict[str, float]:
    caps = {}
    for uid, rival in signals.rivals.items():
        if uid in wanted:
            squeeze = 0.0 if rival.for_teams else min(max(wanted[uid], 0.0), 1.0)
            loose, tight = _range(signals, uid, pod_shares)
            least = DUE_MARGIN * signals.dues[uid].cores if uid in signals.dues else 0.0
            caps[uid] = max(loose ** (1 - squeeze) * tight**squeeze, least)
    return caps


def _range(signals: Signals, uid: str, pod_shares: Mapping[str, float]) -> tuple[float, float]:
    """On a rival's CPUs: its part of what urgent work leaves, and what its share comes to."""
    rival = signals.rivals[uid]
    cpus = next(iter(rival.groups.values())).container.cpus
    present = [group for group in signals.stats.groups if overlap(group.container.cpus, cpus)]
    uids = {group.pod.uid for group in present}
    capacity_cores = sum(g.usage_cores for g in present) + signals.snapshot.idle_cores(cpus)
    urgent_cores = sum(group.smooth_cores for group in present if group.urgent)
    left_cores = max(capacity_cores - urgent_cores, SLIGHT_CORES) - rival.reserved_cores

    def part(among: set[str]) -> float:
        return pod_shares[uid] / (sum(pod_shares[each] for each in sorted(among)) or 1.0)

    tight = part(uids) * capacity_cores
    return max(part(uids & signals.rivals.keys()) * left_cores, tight), tight
