"""The node as `dbsched top` and `dbsched explain` show it. Built only when someone asks."""

from datetime import UTC, datetime

import numpy as np

from dbsched_agent.rollout.run import Seat
from dbsched_agent.scene import Scene, Side, Written
from dbsched_agent.tally.amounts import Measure, by_class, known
from dbsched_agent.tally.cpu import cpu_amounts
from dbsched_agent.views.audit import Entry
from dbsched_agent.views.settings import settings_of
from dbsched_api import live
from dbsched_api.classes import CLASSES
from dbsched_api.database import Mode
from dbsched_api.latch import FLEET
from dbsched_control.snapshot import Activity, Latency, Sight, Snapshot

MOST_PROCESSES = 200
_SIGHTS: dict[Sight, live.SightName] = {
    Sight.BLIND: "blind",
    Sight.NAMES: "names",
    Sight.LOCKS: "locks",
}


def node_state(node: str, scene: Scene) -> live.NodeState:
    side, spec = scene.in_force, scene.inputs.spec
    snapshot, decision = (side.outcome.snapshot, side.outcome.decision) if side else (None, None)
    processes, edges = _graph(side) if side else ([], [])
    modes = {entry.mode for entry in spec.stable.databases} if spec else set()
    enforcing = side is not None and bool(side.enforced)
    return live.NodeState(
        node=node,
        time=datetime.fromtimestamp(scene.time_s, UTC),
        policy=spec and spec.policy,
        mode=Mode.ENFORCE if enforcing else next((m for m in reversed(Mode) if m in modes), None),
        revision=side.revision if side and enforcing else None,
        candidate=scene.candidate and scene.candidate.revision,
        model=side and side.model,
        stopped=next((each for each in ("restore", "node", FLEET) if each in scene.latches), None),
        fallback=scene.fallback,
        overrides=sorted(decision.overrides) if decision else [],
        cores=snapshot and snapshot.cores,
        busy_cores=snapshot and known(snapshot.busy_cores),
        classes={
            work_class: live.ClassState(
                budget=state.budget, usage_cores=state.usage_cores, wait_cores=state.wait_cores
            )
            for work_class, state in (decision.classes.items() if decision else ())
        },
        pods=_pods(side, scene.written) if side else [],
        spared={f"{each.info.namespace}/{each.info.name}": each.switch for each in scene.spared},
        tasks=len(snapshot.tasks) if snapshot else 0,
        processes=processes,
        edges=edges,
        problems=[
            live.Problem(reason=problem.reason, message=problem.message, pod=problem.pod)
            for problem in scene.problems
        ],
    )


def changes(entries: list[Entry]) -> live.Changes:
    return live.Changes(
        changes=[
            live.Change(
                time=datetime.fromtimestamp(time_s, UTC),
                pod=pod,
                knob=change.knob,
                target=change.target,
                old=change.old,
                new=change.new,
                reason=change.reason,
                revision=revision,
            )
            for time_s, pod, change, revision in entries
        ]
    )


def _pods(side: Side, written: Written) -> list[live.PodState]:
    snapshot, states = side.outcome.snapshot, []
    in_force = written.part_of(side.outcome.decision.plan)
    for index, (pod, rates) in enumerate(
        zip(snapshot.pods, cpu_amounts(snapshot, 1.0), strict=True)
    ):
        seat, outcome = side.seats[pod.uid], side.outcome_for(pod.uid)
        containers = [container for container in snapshot.containers if container.pod == index]
        for work_class in (*pod.slo_s, *pod.latency):
            rates[work_class.rank, Measure.PRESENT_S] = 1
        classes = {
            work_class: live.WorkState(
                tasks=int(row[Measure.TASK_S]),
                usage_cores=known(row[Measure.CPU_S]),
                wait_cores=known(row[Measure.WAIT_S]),
                slo_s=pod.slo_s.get(work_class),
                latency=_latency(pod.latency.get(work_class)),
            )
            for work_class, row in by_class(rates)
        }
        states.append(
            live.PodState(
                pod=seat.member.name,
                database=seat.entry.name,
                engine=seat.entry.engine,
                work_class=pod.work_class,
                tier=pod.tier,
                role=seat.member.instance.role,
                enforced=pod.uid in side.enforced,
                hands_off=_why_hands_off(seat, pod.uid in side.enforced),
                sight=_SIGHTS[pod.sight],
                share=outcome.decision.pod_shares.get(pod.uid),
                usage_cores=sum(container.usage_cores for container in containers),
                limit_cores=known(rates[pod.work_class.rank, Measure.LIMIT_CORES]),
                throttled_share=max(container.throttled_share for container in containers),
                limit=outcome.decision.limits.get(pod.uid),
                classes=classes,
                settings=settings_of(
                    outcome, seat.member.info, in_force if pod.uid in side.enforced else None
                ),
            )
        )
    return states


def _why_hands_off(seat: Seat, enforced: bool) -> str | None:
    if seat.managed.hands_off:
        return "someone else changed its settings"
    if seat.managed.info.terminating:
        return "it is terminating"
    if enforced:
        return None
    return "the agent may not write" if seat.entry.mode is Mode.ENFORCE else "it is in Shadow"


def _latency(latency: Latency | None) -> live.LatencyState | None:
    return live.LatencyState.model_validate(latency, from_attributes=True) if latency else None


def _graph(side: Side) -> tuple[list[live.Process], list[live.Edge]]:
    snapshot = side.outcome.snapshot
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
    return [_process(side, snapshot, row) for row in rows], edges[: 8 * MOST_PROCESSES]


def _process(side: Side, snapshot: Snapshot, row: int) -> live.Process:
    tasks, tid = snapshot.tasks, int(snapshot.tasks.tid[row])
    uid = snapshot.pods[snapshot.containers[tasks.container[row]].pod].uid
    member = side.seats[uid].member
    thread = member.engine.threads.by_tid.get(tid) if member.engine else None
    setting = side.outcome_for(uid).decision.plan.threads.get(tid)
    return live.Process(
        tid=tid,
        pid=thread.ns_tid if thread else None,
        pod=member.name,
        work_class=CLASSES[tasks.rank[row]],
        activity=Activity(tasks.activity[row]).name.lower(),
        priority=setting.rung.name.lower() if setting else "normal",
        reason=setting.reason if setting else None,
        usage_cores=known(float(tasks.usage_cores[row])),
        wait_cores=known(float(tasks.wait_cores[row])),
        statement_s=known(float(tasks.statement_s[row])),
    )
