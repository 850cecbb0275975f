"""Which slow statements yield or go first, and why. Their text is not told."""

from dbsched_agent.engines.report import SlowStatement
from dbsched_agent.result import RevisionResult
from dbsched_api.live import StatementState
from dbsched_control.plan import PriorityLevel, Reason, ThreadSetting
from dbsched_control.snapshot import Pod, Visibility

MOST_STATEMENTS = 32

_LIFTED = {
    Reason.INHERITANCE: "urgent work waits, or just has, for a lock that it may hold",
    Reason.FLOOR: "its class is short of its floor",
}


def statements_of(decided: RevisionResult, pod: Pod, named: bool) -> list[StatementState]:
    """Those with most CPU time."""
    if (report := decided.reports.get(pod.uid)) is None:
        return []
    planned = decided.for_pod(pod.uid)
    states, threads, places = [], planned.decision.plan.threads, _places(planned, pod.uid)
    for each in sorted(report.slow, key=lambda each: -each.cpu_s)[:MOST_STATEMENTS]:
        setting = threads.get(each.tid)
        level = setting.level if setting else PriorityLevel.NORMAL
        yields = level < PriorityLevel.NORMAL
        obstacle = None if yields else _obstacle(each, setting, pod)
        why = f"{each.cause}, but {obstacle}" if obstacle else each.cause
        if each.tid in places and not (setting and setting.reason is Reason.INHERITANCE):
            why = f"{each.cause}; {places[each.tid]}"
        caller = report.caller_of(each.tid) if named else None
        state = StatementState(
            pid=report.session_id(each.tid),
            work_class=each.work_class,
            cpu_s=round(each.cpu_s, 4),
            age_s=round(each.age_s, 4),
            priority=level.name.lower(),
            yields=yields,
            why=why,
            who=caller and caller.record(),
        )
        states.append(state)
    return states


def _places(planned: RevisionResult, uid: str) -> dict[int, str]:
    """In words, by session, for the statements that are ordered."""
    report, found = planned.reports.get(uid), dict[int, str]()
    if not (report and report.statements):
        return found
    for container in planned.pods[uid].info.containers:
        standing = planned.decision.plan.standing.get(container.id)
        for rank, order in standing.orders.items() if standing else ():
            own = {t: each for t, each in report.statements.running.items() if each.rank == rank}
            words = {0: "it waits its turn in its class", order.ranking.lift: "it goes first"}
            for tid, place in order.places(own).items():
                thread = report.threads.get(tid)
                here = thread and thread.container == container.name
                if here and tid in own and own[tid].demotion_limit:
                    found[tid] = words.get(place.lift, "it goes next")
    return found


def _obstacle(statement: SlowStatement, setting: ThreadSetting | None, pod: Pod) -> str | None:
    """None where its class says it all."""
    if statement.work_class.latency_bound:
        return None
    if statement.suspect:
        return _LIFTED[Reason.INHERITANCE]
    if setting and setting.reason in _LIFTED:
        return _LIFTED[setting.reason]
    if not pod.may_change:
        return "its pod is left alone"
    if pod.visibility is Visibility.BLIND:
        return "the agent cannot see the server's locks just now"
    if pod.statements is None:
        return "nothing waits beside it, or its session is shared and slowStatements is Ignore"
    return "there is no brief work beside it to yield to"
