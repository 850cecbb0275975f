"""A plan in words, pod by pod."""

from collections import Counter

from dbsched_agent.pods import PodInfo
from dbsched_agent.result import RevisionResult
from dbsched_api.classes import CLASSES
from dbsched_api.live import Knob, SettingState
from dbsched_control.plan import Plan, Reason


def settings_of(
    decided: RevisionResult, info: PodInfo, part: Plan | None = None
) -> list[SettingState]:
    """What the plan, or a part of it, holds for one pod. Like threads are listed together."""
    snapshot, plan, settings = decided.snapshot, part or decided.decision.plan, []
    names = {container.id: container.name for container in info.containers}

    def add(knob: Knob, target: str, baseline: str, value: str, reason: Reason) -> None:
        settings.append(
            SettingState(knob=knob, target=target, baseline=baseline, value=value, reason=reason)
        )

    if weight := plan.weights.get(info.uid):
        baseline = next(pod.baseline_weight for pod in snapshot.pods if pod.uid == info.uid)
        add("weight", info.name, str(baseline), f"{weight.value:.0f}", weight.reason)
    for container in snapshot.containers:
        name = names.get(container.id)
        if name and (quota := plan.quotas.get(container.id)):
            add("quota", name, _cores(container.limit_cores), _cores(quota.value), quota.reason)
        if name and (cpus := plan.cpusets.get(container.id)):
            add("cpuset", name, _cpus(container.cpus), _cpus(cpus), Reason.LOCALITY)
    alike = Counter(
        (CLASSES[snapshot.tasks.rank[row]], thread)
        for row in decided.rows_by_pod.get(info.uid, ())
        if (thread := plan.threads.get(int(snapshot.tasks.tid[row])))
    )
    for (work_class, setting), count in alike.most_common():
        target = f"{count} {work_class} thread{'s' if count > 1 else ''}"
        confined = f" on {_cpus(setting.cpus)}" if setting.cpus else ""
        sliced = ", short slice" * setting.short_slice + ", long slice" * setting.long_slice
        value = setting.level.name.lower() + confined + sliced
        add("thread", target, "normal", value, setting.reason)
    return settings


def _cores(cores: float | None) -> str:
    return "no limit" if cores is None else f"{cores:.3g} CPU"


def _cpus(cpus: tuple[int, ...]) -> str:
    """As the kernel writes a list, such as `CPUs 0-3,8`."""
    firsts = [cpu for cpu in cpus if cpu - 1 not in cpus]
    lasts = [cpu for cpu in cpus if cpu + 1 not in cpus]
    spans = zip(sorted(firsts), sorted(lasts), strict=True)
    return "CPUs " + ",".join(str(a) if a == b else f"{a}-{b}" for a, b in spans)
