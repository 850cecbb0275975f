"""What `dbsched top` prints, and the parts of it that `dbsched explain` shares."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice

from rich.console import Group, RenderableType
from rich.text import Text
from rich.tree import Tree

from dbsched_api import bundle
from dbsched_api.classes import CLASSES
from dbsched_api.database import WITH_STATEMENTS
from dbsched_api.live import NodeState, PodState, Process, StatementState, WorkState
from dbsched_api.schedule_status import Problem
from dbsched_cli.incidents import name_of
from dbsched_cli.terminal import Cell, facts, heading, table, text
from dbsched_cli.units import cores, duration, percent

_WAITERS_SHOWN = 8
_STATEMENTS_SHOWN = 16
_DEPTH_SHOWN = 12
_SPARED_SHOWN = 16
_DIGEST_SHOWN = len("sha256:") + 12


def render(state: NodeState) -> RenderableType:
    busy = f"{cores(state.busy_cores)} of {state.cores:g} cores" if state.cores else None
    more = len(state.spared) - _SPARED_SHOWN
    parts = [
        facts(
            [
                ("Node", f"{state.node} at {state.time:%H:%M:%S %Z}"),
                ("Stopped", text(state.stopped or "", "bold red")),
                ("Policy", state.policy or "none"),
                ("Mode here", state.mode),
                ("In force", state.revision or "the kernel alone"),
                ("Candidate", state.candidate),
                ("Model", state.model and _model(state.model)),
                ("Fallback", state.fallback),
                ("Guard", ", ".join(state.overrides)),
                ("Busy", busy),
            ]
        ),
        heading("Classes"),
        table(
            ("CLASS", ">BUDGET", ">CPU", ">WAIT"),
            (
                (kind, percent(work.budget), cores(work.usage_cores), cores(work.wait_cores))
                for kind in CLASSES
                if (work := state.classes.get(kind))
            ),
        ),
        heading("Pods"),
        pods(state.pods),
        *(
            text(f"{pod} is left alone, because of {why}", "yellow")
            for pod, why in islice(state.spared.items(), _SPARED_SHOWN)
        ),
        *([text(f"and {more} more", "yellow")] if more > 0 else []),
        *statements(state.pods, state.statement_sensor),
        *lock_chains(state),
        *problems(state.problems),
    ]
    return Group(*parts)


def pods(states: Sequence[PodState]) -> RenderableType:
    rows: list[Sequence[Cell]] = []
    for pod in sorted(states, key=lambda pod: (pod.work_class.rank, pod.pod)):
        lead: tuple[Cell, ...] = (pod.pod, _state(pod), percent(pod.share))
        for kind in CLASSES:
            if work := pod.classes.get(kind):
                tasks = None if work.wait_cores is None and not work.tasks else str(work.tasks)
                use = (tasks, cores(work.usage_cores), cores(work.wait_cores))
                rows.append((*lead, kind, *use, *_latency(work)))
                lead = (Text(),) * len(lead)
        if not pod.classes:
            rows.append((*lead, pod.work_class, None, cores(pod.usage_cores)))
    columns = ("POD", "STATE", ">BUDGET", "CLASS", ">TASKS", ">CPU", ">WAIT")
    return table((*columns, ">P99", ">SLO", ">OVER", "SOURCE"), rows)


def _state(pod: PodState) -> Text:
    words = text("enforced", "green") if pod.enforced else text("watched")
    if pod.limit:
        words += text(f", {pod.limit}", "yellow")
    elif pod.throttled_share >= 0.01:
        words += text(f", {percent(pod.throttled_share)} throttled", "yellow")
    return words


def _latency(work: WorkState) -> tuple[Cell, ...]:
    latency, slo = work.latency, duration(work.slo_s)
    if latency is None:
        return None, slo, None, None
    style = "" if work.slo_s is None else "red" if latency.p99_s > work.slo_s else "green"
    source = f"{latency.source}, {latency.age_s:.0f}s old"
    return text(duration(latency.p99_s), style), slo, percent(latency.violation_rate), source


def statements(states: Sequence[PodState], sensor: str | None) -> Iterator[RenderableType]:
    running = [(pod, each) for pod in states for each in pod.statements]
    running.sort(key=lambda pair: (pair[1].yields, -pair[1].cpu_s))
    polled = [pod.pod for pod in states if pod.engine in WITH_STATEMENTS and not pod.sensed]
    if running or polled:
        yield heading("Slow statements")
    if polled:
        cause = sensor.partition("polled: ")[2] if sensor else "its agent is too old"
        why = cause or "the sensor is still starting, or cannot follow that server"
        yield text(f"None yields in {', '.join(polled)}: {why}.", "yellow")
    if running:
        columns = ("POD", ">PID", "CLASS", ">CPU", ">AGE", "YIELDS", "WHY", "WHO")
        shown = len(columns) - (not any(each.who for _, each in running))
        rows = (_statement(*pair)[:shown] for pair in running[:_STATEMENTS_SHOWN])
        yield table(columns[:shown], rows)
    if len(running) > _STATEMENTS_SHOWN:
        yield text(f"and {len(running) - _STATEMENTS_SHOWN} more", "dim")


def _statement(pod: PodState, each: StatementState) -> Sequence[Cell]:
    yields = f"{'yes' if pod.enforced else 'would'}, {each.priority}" if each.yields else "no"
    times = duration(each.cpu_s), duration(each.age_s)
    return (
        pod.pod,
        str(each.pid or ""),
        each.work_class,
        *times,
        yields,
        each.why,
        name_of(each.who) if each.who else None,
    )


def lock_chains(state: NodeState, pod: str | None = None) -> Iterator[RenderableType]:
    """Each holder with those who wait for it beneath. A cycle starts at any of its members."""
    processes = {each.tid: each for each in state.processes if pod in (None, each.pod)}
    waiters: dict[int, list[int]] = defaultdict(list)
    for edge in state.edges:
        if edge.kind == "lock" and edge.source in processes and edge.target in processes:
            waiters[edge.target].append(edge.source)
    if not waiters:
        return
    waiting = {tid for tids in waiters.values() for tid in tids}
    reached: set[int] = set()

    def grow(tree: Tree, path: list[int]) -> None:
        # A session in a queue waits for all before it, and is drawn only under the first.
        behind = [tid for tid in waiters.get(path[-1], ()) if tid not in reached]
        reached.update(behind)
        for tid in waiters.get(path[-1], ()):
            if tid in path:
                tree.add(text(f"{_name(processes[tid])} again: a deadlock", "red"))
        shown = behind[:_WAITERS_SHOWN] if len(path) < _DEPTH_SHOWN else []
        for tid in shown:
            grow(tree.add(_session(processes[tid], "waits")), [*path, tid])
        if hidden := len(behind) - len(shown):
            tree.add(text(f"and {hidden} more", "dim"))

    yield heading("Lock chains")
    for tid in sorted(waiters, key=lambda tid: tid in waiting):
        if tid not in reached:
            tree = Tree(text(f"{processes[tid].pod} ") + _session(processes[tid], "holds a lock"))
            reached.add(tid)
            grow(tree, [tid])
            yield tree


def _name(process: Process) -> str:
    return f"host thread {process.tid}" if process.pid is None else f"pid {process.pid}"


def _session(process: Process, verb: str) -> Text:
    details = [str(process.work_class), process.activity, f"priority {process.priority}"]
    if process.reason:
        details[-1] += f" ({process.reason})"
    if process.statement_s is not None:
        details.append(f"{duration(process.statement_s)} into its statement")
    who = f" ({name_of(process.who)})" if process.who else ""
    return text(f"{_name(process)}{who} {verb}: {', '.join(details)}")


def problems(found: Sequence[Problem]) -> Iterator[RenderableType]:
    if found:
        yield heading("Problems")
        yield table(("REASON", "POD", "MESSAGE"), ((p.reason, p.pod, p.message) for p in found))


def _model(name: str) -> str:
    """An agent knows a bundle by its digest alone."""
    shown = name[:_DIGEST_SHOWN]
    return f"hdrl ({shown})" if name == bundle.digest_of(bundle.builtin()) else shown
