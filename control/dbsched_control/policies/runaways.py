"""What `rules` does beside a tenant that wants more than the node has.

Without it, reports beside a runaway are late seven times as often in the training family.
"""

from collections import defaultdict

from dbsched_control.shares import transfer
from dbsched_control.signals.groups import HEADROOM, TRACE_CORES, GroupStats


def contain_runaways(
    stats: GroupStats, claims: list[float], runaways: frozenset[int]
) -> list[float]:
    """Give work with a deadline its entitlement back, as far as the other tenants can spare it.

    A runaway takes all that they leave unused, and no share would satisfy it. So it gives up its
    gain, and they keep only the headroom that they need.
    """
    groups, total = stats.groups, sum(claims)
    gains: defaultdict[str, float] = defaultdict(float)
    for group, part in zip(groups, claims, strict=True):
        # By container, since a trace of housekeeping halves the entitlement of the work beside it.
        gains[group.container.id] += part - group.entitlement * total
    claim_per_core = total / max(stats.capacity_cores, TRACE_CORES)
    spare, short = [], []
    for group, part in zip(groups, claims, strict=True):
        needed_cores = 0.0 if group.serial in runaways else HEADROOM * group.smooth_cores
        gain = gains[group.container.id]
        unneeded = min(gain, part - needed_cores * claim_per_core)
        spare.append(max(unneeded, 0.0) if group.latency_bound else 0.0)
        short.append(max(-gain, 0.0) if group.has_deadline and group.live else 0.0)
    return [part + change for part, change in zip(claims, transfer(spare, short), strict=True)]
