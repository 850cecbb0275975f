"""No model decides between teams, which describe themselves, or between the other pods."""

from collections.abc import Mapping

from dbsched_control.shares import normalised
from dbsched_control.signals import Signals
from dbsched_control.signals.groups import LATENCY_BOUND, RANKS


def between_owners(signals: Signals, shares: Mapping[str, float]) -> Mapping[str, float]:
    others = [pod for pod in signals.snapshot.pods if pod.other and pod.uid in shares]
    if others:
        rate = sum(shares[pod.uid] for pod in others) / sum(pod.baseline_weight for pod in others)
        shares = {**shares, **{pod.uid: rate * pod.baseline_weight for pod in others}}
    return _between_teams(signals, shares)


def _between_teams(signals: Signals, shares: Mapping[str, float]) -> Mapping[str, float]:
    """Favoured pods all gain by one factor, and unfavoured ones stay in the kubelet's ratios.

    The pods that are no team's keep the ratios that the policy asks for. The one that it favours
    most stands level with the favoured, if any of them has latency-bound work.
    """
    pods = signals.snapshot.pods
    if not any(pod.team for pod in pods):
        return shares
    protection = max(signals.classes.protection[rank] for rank in RANKS if LATENCY_BOUND[rank])
    gain = signals.tuning.priority[0] ** protection
    pods = tuple(pod for pod in pods if pod.uid in shares)
    serves = any(each.urgent and not each.pod.team for each in signals.stats.groups)
    most = max((shares[pod.uid] / pod.baseline_weight for pod in pods if not pod.team), default=0)
    scale = (gain if serves else 1.0) / (most or 1.0)
    claims = [
        signals.dues[pod.uid].weight * (1.0 if pod.unfavoured else gain)
        if pod.team
        else scale * shares[pod.uid]
        for pod in pods
    ]
    return dict(zip((pod.uid for pod in pods), normalised(claims), strict=True))
