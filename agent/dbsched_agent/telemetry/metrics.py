"""Prometheus metrics, built when they are scraped, so that a pod's series go when it does.

A figure that is unknown has no series. No label comes from a database's users.
"""

from collections import Counter
from collections.abc import Iterator
from math import isnan

from prometheus_client import Metric
from prometheus_client.registry import Collector

from dbsched_agent.accounting.amounts import Measure, by_class, whole
from dbsched_agent.actuators.report import Knob, Writer
from dbsched_agent.result import TickResult
from dbsched_agent.telemetry.reporter import Reporter
from dbsched_agent.telemetry.status import VERSION
from dbsched_api.schedule_status import Arm
from dbsched_control.plan import Fallback, Override, PriorityLevel

HELP = {
    "agent_info": "The agent's node and release.",
    "revision_info": "The revisions that the node holds: 1 for the one in force.",
    "ticks_total": "Whole ticks.",
    "tick_failures_total": "Ticks that raised an exception, after which everything was restored.",
    "last_tick_timestamp_seconds": "When the last whole tick began.",
    "fallback": "1 while the model is set aside for this reason.",
    "fallback_ticks_total": "Ticks for which the model was set aside.",
    "contended_ticks_total": "Ticks in which work waited for CPU, by what decided them.",
    "guard_overrides_total": "Ticks in which the guard changed what the model asked for.",
    "stopped": "1 while this off switch holds.",
    "problems": "How many problems there are now.",
    "changes_total": "Writes to cgroups and threads.",
    "outside_writes_total": "Writes by others to what the agent had set.",
    "class_budget_ratio": "The class's share of the managed pods' CPU under contention.",
    "node_cores": "The node's CPUs.",
    "node_busy_cores": "CPU in use on the whole node.",
    "shadow_divergence_ratio": "The mean share of CPU that the shadow would give to other work.",
    "pod_enforced": "1 if the pod's settings are written, 0 if it is only watched.",
    "pod_weight": "The CPU weight that the pod has now, in the node's own unit.",
    "pod_baseline_weight": "The pod's CPU weight without dbsched.",
    "pod_share_ratio": "The share of the managed pods' CPU that it is meant to get.",
    "pod_demoted_threads": "Threads that run below their normal priority.",
    "replication_lag_seconds": "How far replication is behind.",
    "watched_seconds_total": "Time for which the pod was measured.",
    "enforced_seconds_total": "Time for which the pod was enforced.",
    "would_change_seconds_total": "Time for which a plan had a setting for it, enforced or not.",
    "throttled_seconds_total": "Time in which a CPU quota throttled its containers.",
    "limit_bound_seconds_total": "Time in which only a higher CPU limit could have helped it.",
    "cpu_usage_seconds_total": "CPU time used.",
    "cpu_wait_seconds_total": "Time that tasks were runnable but not running.",
    "lock_wait_seconds_total": "Time that sessions waited for locks, sampled each second.",
    "io_wait_seconds_total": "Time that sessions waited for I/O, sampled each second.",
    "starved_seconds_total": "Time in which the class waited for CPU and got under half its floor.",
    "operations_total": "Operations, by the latency source's estimate.",
    "slo_violations_total": "Operations over the SLO, by the latency source's estimate.",
    "slo_seconds": "The class's p99 objective.",
    "latency_p99_seconds": "The class's recent p99.",
    "latency_age_seconds": "The age of that figure.",
}
_POD_COUNTERS = {
    "watched_seconds_total": Measure.WATCHED_S,
    "enforced_seconds_total": Measure.ENFORCED_S,
    "would_change_seconds_total": Measure.WOULD_CHANGE_S,
    "throttled_seconds_total": Measure.THROTTLED_S,
    "limit_bound_seconds_total": Measure.LIMIT_BOUND_S,
}
_CLASS_COUNTERS = {
    "cpu_usage_seconds_total": Measure.CPU_S,
    "cpu_wait_seconds_total": Measure.WAIT_S,
    "lock_wait_seconds_total": Measure.LOCK_WAIT_S,
    "io_wait_seconds_total": Measure.IO_WAIT_S,
    "starved_seconds_total": Measure.STARVED_S,
    "operations_total": Measure.OPERATIONS,
    "slo_violations_total": Measure.VIOLATIONS,
}

Series = tuple[str, dict[str, str], float | None]


class AgentCollector(Collector):
    def __init__(self, reporter: Reporter) -> None:
        self._reporter = reporter

    def collect(self) -> Iterator[Metric]:
        families: dict[str, Metric] = {}
        reporter = self._reporter
        for name, labels, value in (*_agent(reporter), *_node(reporter.result), *_pods(reporter)):
            if value is None or isnan(value):
                continue
            if name not in families:
                kind = "counter" if name.endswith("_total") else "gauge"
                families[name] = Metric(f"dbsched_{name.removesuffix('_total')}", HELP[name], kind)
            families[name].add_sample(f"dbsched_{name}", labels, value)
        yield from families.values()


def _agent(reporter: Reporter) -> Iterator[Series]:
    yield "agent_info", {"node": reporter.node, "version": VERSION}, 1
    yield "ticks_total", {}, reporter.ticks
    yield "tick_failures_total", {}, reporter.failures
    yield "last_tick_timestamp_seconds", {}, reporter.last_tick_s
    yield (
        "shadow_divergence_ratio",
        {},
        shadow.divergence if (shadow := reporter.evidence.shadow) else None,
    )
    for fallback in Fallback:
        yield "fallback_ticks_total", {"reason": fallback}, reporter.fallbacks[fallback]
    for name, by_model in (("model", True), ("rules", False)):
        yield "contended_ticks_total", {"decided_by": name}, reporter.contended_ticks[by_model]
    for override in Override:
        yield "guard_overrides_total", {"kind": override}, reporter.overrides[override]
    for knob in Knob:
        yield "changes_total", {"knob": knob}, reporter.audit.changes[knob]
    for writer in Writer:
        yield "outside_writes_total", {"writer": writer}, reporter.audit.outside_writes[writer]


def _node(result: TickResult) -> Iterator[Series]:
    for switch in result.off_switches:
        yield "stopped", {"switch": switch}, 1
    problems = Counter((each.reason, each.database or "") for each in result.problems)
    for (reason, database), count in problems.items():
        yield "problems", {"reason": reason, "database": database}, count
    in_force, spec = result.in_force, result.inputs.spec
    for fallback in Fallback:
        yield "fallback", {"reason": fallback}, fallback is result.fallback
    if not (in_force and spec):
        return
    for arm, decided in ((Arm.STABLE, result.stable), (Arm.CANDIDATE, result.candidate)):
        if decided:
            labels = {"policy": spec.policy, "role": arm.lower(), "revision": decided.revision}
            yield "revision_info", labels | {"model": decided.model}, arm is result.arm
    yield "node_cores", {}, in_force.snapshot.cores
    yield "node_busy_cores", {}, in_force.snapshot.busy_cores
    for work_class, state in in_force.decision.classes.items():
        yield "class_budget_ratio", {"class": work_class}, state.budget


def _pods(reporter: Reporter) -> Iterator[Series]:
    stable, decided = reporter.result.stable, reporter.result.in_force
    if not (stable and decided):
        return
    totals, plan = reporter.counters.by(lambda pod: pod.uid), decided.decision.plan
    tids, written = decided.snapshot.tasks.tid, reporter.result.written
    for pod in stable.snapshot.pods:
        managed, enforced = stable.pods[pod.uid], pod.uid in decided.enforced
        own = {
            "database": managed.entry.name,
            "namespace": managed.info.namespace,
            "pod": managed.info.name,
        }
        rows = decided.rows_by_pod.get(pod.uid, []) if enforced else []
        yield "pod_enforced", own, enforced
        yield "pod_weight", own, written.weights.get(pod.uid, pod.baseline_weight)
        yield "pod_baseline_weight", own, pod.baseline_weight
        yield "pod_share_ratio", own, decided.for_pod(pod.uid).decision.pod_shares.get(pod.uid)
        demoted = sum(
            tid in written.tids and plan.threads[tid].level < PriorityLevel.NORMAL
            for tid in tids[rows].tolist()
        )
        yield "pod_demoted_threads", own, demoted
        if report := stable.reports.get(pod.uid):
            yield "replication_lag_seconds", own, report.instance.replication_lag_s
        for work_class, slo_s in pod.slo_s.items():
            yield "slo_seconds", own | {"class": work_class}, slo_s
        for work_class, latency in pod.latency.items():
            labels = own | {"class": work_class, "source": latency.source}
            yield "latency_p99_seconds", labels, latency.p99_s
            yield "latency_age_seconds", labels, latency.age_s
        if (amounts := totals.get(pod.uid)) is None:
            continue
        for name, measure in _POD_COUNTERS.items():
            yield name, own, whole(amounts, measure)
        for work_class, row in by_class(amounts):
            for name, measure in _CLASS_COUNTERS.items():
                yield name, own | {"class": work_class}, row[measure]
