"""Warns of what is lost on nodes whose kernels or agents lack something that the policy uses."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from dbsched_api.database import Mode
from dbsched_api.policy import PolicySpec
from dbsched_api.revision import Entry
from dbsched_api.schedule_status import Problem, ScheduleStatus

MAX_CAUSES = 4
MAX_CAUSE = 300
_LOST = (
    "slow statements do not yield, rules on tags and queryId never match, shared pools are left "
    "alone, latency is an estimate, and priority inheritance waits for the next poll"
)


def warnings(spec: PolicySpec, reports: Mapping[str, ScheduleStatus]) -> Iterator[Problem]:
    """`reports` is by node. The commonest causes come first."""
    by_cause: dict[str, list[str]] = defaultdict(list)
    for node, report in reports.items():
        if why := report.why_polled:
            by_cause[why[:MAX_CAUSE].rstrip(".")].append(node)
    lost = _LOST
    if any(entry.request_per_thread for entry in spec.databases):
        lost += "; requestPerThread measures nothing"
    causes = sorted(by_cause.items(), key=lambda cause: -len(cause[1]))
    if len(causes) > MAX_CAUSES:
        rest = [node for _, nodes in causes[MAX_CAUSES - 1 :] for node in nodes]
        causes[MAX_CAUSES - 1 :] = [("see status.capabilities of each NodeSchedule", rest)]
    for why, nodes in causes:
        message = f"the eBPF sensor cannot load on {_named(nodes)}: {why}. There, {lost}"
        yield Problem(reason="SensorUnavailable", message=message)

    sliced = {entry.name for entry in spec.databases if Entry.of(entry).short_slices}
    if nodes := [
        node
        for node, report in reports.items()
        if report.capabilities.get("slices") == "no"
        and any(each.name in sliced and each.mode is not Mode.DISABLED for each in report.databases)
    ]:
        yield Problem(
            reason="SlicesUnavailable",
            message=f"shortSlices does nothing on {_named(nodes)}, so oltp and vector threads wait "
            "longer behind other work when they wake. Upgrade to Linux 6.12, or set shortSlices: "
            "false",
        )


def _named(nodes: Sequence[str]) -> str:
    return f"node {min(nodes)}" + (f" and {len(nodes) - 1} more" if len(nodes) > 1 else "")
