"""The weights and quotas that a scenario's pods have before any policy acts."""

from dbsched_control.snapshot import QosClass
from dbsched_training.twin.scenario import PodSpec, Scenario

WEIGHT_RANGES = {"v1": (2, 262_144), "v2": (1, 10_000)}


def weight(scenario: Scenario, *pods: PodSpec) -> int:
    """The weight of a pod, or of a QoS class that holds these pods."""
    request = sum(pod.request for pod in pods if pod.tier is not QosClass.BEST_EFFORT)
    shares = max(int(request * scenario.cores * 1024), 2)
    return shares if scenario.cgroups == "v1" else 1 + (shares - 2) * 9999 // 262_142


def limit_cores(scenario: Scenario, pod: PodSpec) -> float | None:
    return pod.limit and round(pod.limit * scenario.cores, 3)


def uids(scenario: Scenario) -> list[str]:
    """Each pod's uid, which is its container's id too: its name, numbered if that repeats."""
    names = [pod.name for pod in scenario.pods]
    return [name if names.count(name) == 1 else f"{name}#{at}" for at, name in enumerate(names)]
