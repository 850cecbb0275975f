"""The node as `dbsched top` and `dbsched explain` show it. Built only when someone asks."""

from datetime import UTC, datetime

import numpy as np

from dbsched_agent.accounting.against_rules import differences
from dbsched_agent.accounting.amounts import Measure, by_class, known
from dbsched_agent.accounting.cpu import cpu_amounts
from dbsched_agent.accounting.settings import settings_of
from dbsched_agent.actuators.audit import Entry, summary
from dbsched_agent.registry import ManagedPod
from dbsched_agent.result import RevisionResult, TickResult
from dbsched_agent.telemetry.statements import statements_of
from dbsched_api import live
from dbsched_api.classes import CLASSES
from dbsched_api.database import Mode
from dbsched_api.stop_keys import FLEET
from dbsched_control.snapshot import Activity, Snapshot

MOST_PROCESSES = 200


def node_state(node: str, result: TickResult, named: bool = False) -> live.NodeState:
    """Only if `named` does it say who a session or a statement is."""
    decided, spec = result.in_force, result.inputs.spec
    snapshot, decision = (decided.snapshot, decided.decision) if decided else (None, None)
    processes, edges = _graph(decided, named) if decided else ([], [])
    modes = {entry.mode for entry in spec.whole_stable.databases} if spec else set()
    enforcing = decided is not None and bool(decided.enforced)
    return live.NodeState(
        node=node,
        time=datetime.fromtimestamp(result.time_s, UTC),
        policy=spec and spec.policy,
        mode=Mode.ENFORCE if enforcing else next((m for m in reversed(Mode) if m in modes), None),
        revision=decided.revision if decided and enforcing else None,
        candidate=result.candidate and result.candidate.revision,
        model=decided and decided.model,
        stopped=next(
            (each for each in ("restore", "node", FLEET) if each in result.off_switches), None
        ),
        fallback=result.fallback,
        overrides=sorted(decision.overrides) if decision else [],
        cores=snapshot and snapshot.cores,
        busy_cores=snapshot and known(snapshot.busy_cores),
        classes=decision.classes if decision else {},
        pods=_pods(decided, result, named) if decided else [],
        spared={each.info.full_name: each.off_switch for each in result.switched_off},
        within_requests=[each.info.full_name for each in result.unwatched],
        tasks=len(snapshot.tasks) if snapshot else 0,
        processes=processes,
        edges=edges,
        problems=result.problems,
        statement_sensor=result.statement_sensor,
    )


def changes(entries: list[Entry]) -> live.Changes:
    return live.Changes(
        changes=[
            live.Change(time=at_s, pod=pod, revision=revision, summary=summary(it), **it._asdict())
            for at_s, pod, it, revision in entries
        ]
    )


def _pods(decided: RevisionResult, result: TickResult, named: bool) -> list[live.PodState]:
    snapshot, states = decided.snapshot, []
    in_force = result.written.part_of(decided.decision.plan)
    against_rules = _against_rules(decided)
    for index, (pod, rates) in enumerate(
        zip(snapshot.pods, cpu_amounts(snapshot, 1.0), strict=True)
    ):
        managed, applied = decided.pods[pod.uid], decided.for_pod(pod.uid)
        report = decided.reports.get(pod.uid)
        containers = [container for container in snapshot.containers if container.pod == index]
        for work_class in (*pod.slo_s, *pod.latency):
            rates[work_class.rank, Measure.PRESENT_S] = 1
        classes = {
            work_class: live.WorkState(
                tasks=int(row[Measure.TASK_S]),
                usage_cores=known(row[Measure.CPU_S]),
                wait_cores=known(row[Measure.WAIT_S]),
                slo_s=pod.slo_s.get(work_class),
                latency=pod.latency.get(work_class),
            )
            for work_class, row in by_class(rates)
        }
        states.append(
            live.PodState(
                pod=managed.info.full_name,
                database=managed.entry.name,
                engine=managed.entry.engine,
                work_class=pod.work_class,
                tier=pod.qos_class,
                role=report.instance.role if report else None,
                enforced=pod.uid in decided.enforced,
                hands_off=_why_hands_off(managed, decided, result),
                sight=pod.visibility.name.lower(),
                share=applied.decision.pod_shares.get(pod.uid),
                usage_cores=sum(container.usage_cores for container in containers),
                limit_cores=known(rates[pod.work_class.rank, Measure.LIMIT_CORES]),
                throttled_share=max(container.throttled_share for container in containers),
                limit=applied.decision.limits.get(pod.uid),
                classes=classes,
                settings=settings_of(
                    applied, managed.info, in_force if pod.uid in decided.enforced else None
                ),
                sensed=bool(report and report.sensed),
                statements=statements_of(decided, pod, named),
                against_rules=against_rules.get(pod.uid),
            )
        )
    return states


def _against_rules(decided: RevisionResult) -> dict[str, list[str]]:
    """By the uid of each pod for which a model decided."""
    found: dict[str, list[str]] = {}
    for applied in (decided, decided.preview):
        if applied and applied.by_model:
            own = {uid: list[str]() for uid in decided.pods if decided.for_pod(uid) is applied}
            for uid, _, sentence in differences(applied):
                own.get(uid, []).append(sentence)
            found |= own
    return found


def _why_hands_off(managed: ManagedPod, decided: RevisionResult, result: TickResult) -> str | None:
    if managed.info.uid in decided.held_off:
        return "someone else changed its settings"
    if managed.info.terminating:
        return "it is terminating"
    if managed.info.uid in decided.enforced:
        return managed.excused
    if result.measures_gain and result.stable and managed.info.uid in result.stable.enforced:
        return "measureGain leaves it to the kernel for this window"
    return "the agent may not write" if managed.entry.mode is Mode.ENFORCE else live.IN_SHADOW


def _graph(decided: RevisionResult, named: bool) -> tuple[list[live.Process], list[live.Edge]]:
    snapshot = decided.snapshot
    tasks = snapshot.tasks
    demand = np.fmax(tasks.usage_cores, 0) + np.fmax(tasks.wait_cores, 0)
    demand[snapshot.blocks[:, 0]] = np.finfo(demand.dtype).max
    demand[snapshot.blocks[:, 1]] = np.inf
    rows = np.argsort(-demand, kind="stable")[:MOST_PROCESSES].tolist()
    shown = set(rows)
    links: list[tuple[live.EdgeKind, int, int]] = [
        ("lock", a, b) for a, b in snapshot.blocks.tolist()
    ]
    links += [("leader", row, int(tasks.leader[row])) for row in rows]
    links += [("parent", row, int(tasks.parent[row])) for row in rows]
    edges = [
        live.Edge(kind=kind, source=int(tasks.tid[source]), target=int(tasks.tid[target]))
        for kind, source, target in links
        if source in shown and target in shown
    ]
    return [_process(decided, snapshot, row, named) for row in rows], edges[: 8 * MOST_PROCESSES]


def _process(decided: RevisionResult, snapshot: Snapshot, row: int, named: bool) -> live.Process:
    tasks, tid = snapshot.tasks, int(snapshot.tasks.tid[row])
    uid = snapshot.pods[snapshot.containers[tasks.container[row]].pod].uid
    report = decided.reports.get(uid)
    setting = decided.for_pod(uid).decision.plan.threads.get(tid)
    caller = report.caller_of(tid) if report and named else None
    return live.Process(
        tid=tid,
        pid=report.session_id(tid) if report else None,
        pod=decided.pods[uid].info.full_name,
        work_class=CLASSES[tasks.rank[row]],
        activity=Activity(tasks.activity[row]).name.lower(),
        priority=setting.level.name.lower() if setting else "normal",
        reason=setting.reason if setting else None,
        usage_cores=known(float(tasks.usage_cores[row])),
        wait_cores=known(float(tasks.wait_cores[row])),
        statement_s=known(float(tasks.statement_s[row])),
        who=caller and caller.record(),
    )
