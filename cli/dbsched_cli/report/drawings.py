"""The geometry of the page's timelines and process graphs. The template turns it into SVG."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from dbsched_api.classes import WorkClass
from dbsched_api.live import NodeState, Process
from dbsched_cli.report.advice import Time, present_classes, share_of_time
from dbsched_cli.report.effects import violation_share
from dbsched_cli.report.history import Amount, Bin, History, total
from dbsched_cli.report.sections import moment
from dbsched_cli.units import cores, percent

_MOST_PROCESSES = 32


class Block(NamedTuple):
    """A rectangle, in fractions of its chart and measured from the bottom left."""

    x: float
    y: float
    width: float
    height: float
    kind: str
    tip: str = ""


class Timeline(NamedTuple):
    title: str
    top: str
    """The value at the top of the axis."""
    legend: list[str]
    blocks: list[Block]
    ticks: list[str]


def timelines(history: History, database: str, classes: Sequence[WorkClass]) -> list[Timeline]:
    bins = history.databases.get(database, {})
    work, present = " and ".join(classes), present_classes(bins.values())

    def lost(one: Bin) -> dict[str, float | None]:
        time = Time.of([one], classes)
        parts = {"CPU wait": time.cpu_wait_s, "locks": time.lock_wait_s, "I/O": time.io_wait_s}
        return {kind: None if part is None else time.share(part) for kind, part in parts.items()}

    def late(one: Bin) -> dict[str, float | None]:
        return {"over the SLO": violation_share([one], classes)}

    def used(one: Bin) -> dict[str, float | None]:
        # Several pods are watched at once, and the first and last bins are not whole.
        length_s = min(one.get((Amount.WATCHED, None)) or history.step_s, history.step_s)
        return {kind: (total([one], Amount.RUNNING, [kind]) or 0.0) / length_s for kind in present}

    drawn = (
        _timeline(history, bins, f"Share of {work} time lost to waiting", lost, percent),
        _timeline(history, bins, f"Share of {work} operations over the SLO", late, percent),
        _timeline(history, bins, "CPU used, in cores", used, cores),
    )
    return [timeline for timeline in drawn if timeline.legend]


def _timeline(
    history: History,
    bins: dict[int, Bin],
    title: str,
    values: Callable[[Bin], dict[str, float | None]],
    spell: Callable[[float], str],
) -> Timeline:
    first_s, last_s = history.extent_s
    width = history.step_s / (last_s - first_s)
    stacks = {
        start_s: {kind: value for kind, value in values(one).items() if value is not None}
        for start_s, one in bins.items()
    }
    top = _round_up(max((sum(stack.values()) for stack in stacks.values()), default=0.0))
    blocks = []
    for start_s in range(first_s, last_s, history.step_s):
        x, height = (start_s - first_s) / (last_s - first_s), 0.0
        if not stacks.get(start_s):
            blocks.append(Block(x, 0, width, 1, "no data"))
        elif share_of_time([bins[start_s]], Amount.ENFORCED) >= 0.5:
            blocks.append(Block(x, 0, width, 1, "enforced"))
        for kind, value in stacks.get(start_s, {}).items():
            if value / top >= 0.002:
                tip = f"{moment(start_s)} {kind}: {spell(value)}"
                blocks.append(Block(x, height / top, width, value / top, kind, tip))
            height += value
    legend = list(dict.fromkeys(kind for stack in stacks.values() for kind in stack))
    shades = [kind for kind in ("enforced", "no data") if any(b.kind == kind for b in blocks)]
    ticks = [moment(first_s + part * (last_s - first_s) / 2) for part in range(3)]
    return Timeline(title, spell(top), legend and legend + shades, blocks, ticks)


def _round_up(value: float) -> float:
    power = 10.0 ** math.floor(math.log10(max(value, 0.01)))
    return next(power * factor for factor in (1, 2, 5, 10) if power * factor >= value - 1e-9)


class Dot(NamedTuple):
    """A process on the unit circle. Its radius is in pixels."""

    x: float
    y: float
    radius: float
    process: Process


class Graph(NamedTuple):
    pod: str
    dots: list[Dot]
    lines: list[tuple[str, Dot, Dot]]
    """A kind of edge, from and to."""


def graph(states: Sequence[NodeState], database: str) -> Graph | None:
    """The database's busiest pod. Lock chains can be cycles, so the layout is a ring."""
    pods = [(pod, state) for state in states for pod in state.pods if pod.database == database]
    if not pods:
        return None
    pod, state = max(pods, key=lambda pair: pair[0].usage_cores)
    # The agent lists those in lock chains first, and then the busiest.
    shown = [each for each in state.processes if each.pod == pod.pod][:_MOST_PROCESSES]
    shown.sort(key=lambda each: (each.work_class.rank, each.tid))
    dots = {}
    for index, process in enumerate(shown):
        angle = 2 * math.pi * (index + 0.5) / len(shown)
        radius = 4 + 14 * math.sqrt(min(max(process.usage_cores or 0.0, 0.0), 1.0))
        dots[process.tid] = Dot(math.sin(angle), -math.cos(angle), radius, process)
    edges = sorted(state.edges, key=lambda edge: edge.kind == "lock")
    lines: list[tuple[str, Dot, Dot]] = [
        (edge.kind, dots[edge.source], dots[edge.target])
        for edge in edges
        if edge.source in dots and edge.target in dots and edge.source != edge.target
    ]
    return Graph(pod.pod, list(dots.values()), lines) if dots else None
