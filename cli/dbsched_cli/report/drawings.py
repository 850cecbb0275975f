"""The geometry of the page's timelines. The template turns it into SVG."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from dbsched_api.classes import WorkClass
from dbsched_cli.report.advice import Time, present_classes, share_of_time, violation_share
from dbsched_cli.report.history import Amount, Bin, History, total
from dbsched_cli.units import cores, moment, percent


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
        when = moment(start_s)
        for kind, value in stacks.get(start_s, {}).items():
            if value / top >= 0.002:
                tip = f"{when} {kind}: {spell(value)}"
                blocks.append(Block(x, height / top, width, value / top, kind, tip))
            height += value
    legend = list(dict.fromkeys(kind for stack in stacks.values() for kind in stack))
    shades = [kind for kind in ("enforced", "no data") if any(b.kind == kind for b in blocks)]
    ticks = [moment(first_s + part * (last_s - first_s) / 2) for part in range(3)]
    return Timeline(title, spell(top), legend and legend + shades, blocks, ticks)


def _round_up(value: float) -> float:
    power = 10.0 ** math.floor(math.log10(max(value, 0.01)))
    return next(power * factor for factor in (1, 2, 5, 10) if power * factor >= value - 1e-9)
