"""The report's plots, as SVG."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, StrMethodFormatter

from bench.suite.arms import KERNEL, OURS
from bench.suite.comparison import BEST, Comparison, other_cores, p99_s
from bench.suite.results import Stage
from bench.suite.scenarios import MAIN, SCENARIOS, SLO_S
from bench.svg import to_svg

_COLOURS = {
    KERNEL: "#8c8c8c",
    "peer": "#e69f00",
    BEST: "#e69f00",
    "released": "#cc79a7",
    "rules": "#56b4e9",
    OURS: "#0072b2",
}


def tails(runs: Comparison) -> str:
    """Each scenario's p99, alone and under the three arms that matter."""
    figure = Figure((8, 1.2 + 0.26 * len(runs.scenarios)), layout="constrained")
    axes = figure.subplots()
    rows: list[tuple[str, str, str, Stage]] = [
        ("alone", "|", KERNEL, "alone"),
        ("the kernel", "o", KERNEL, "rounds"),
        ("the best tuned peer", "s", BEST, "rounds"),
        ("dbsched", "D", OURS, "rounds"),
    ]
    axes.set_yticks(range(len(runs.scenarios)), runs.scenarios)
    for label, marker, arm, stage in rows:
        played = enumerate(runs.runs(arm, name, stage) for name in runs.scenarios)
        points = {row: 1000 * p99_s(each) for row, each in played if each}
        axes.plot(list(points.values()), list(points), marker, color=_COLOURS[arm], label=label)
    axes.set(xscale="log", xlabel="p99 of transactions (in milvus, of searches), ms")
    axes.xaxis.set(major_formatter=StrMethodFormatter("{x:g}"), minor_formatter=NullFormatter())
    axes.invert_yaxis()
    axes.grid(color="#e8e8e8", which="both")
    return _svg(figure, axes)


def ladder(runs: Comparison, scenario: str) -> str:
    figure = Figure((8, 2.8), layout="constrained")
    axes = figure.subplots()
    for arm in runs.arms:
        steps = list(zip(*runs.rounds(arm, scenario, "ladder").values(), strict=True))
        tails_ms = [1000 * p99_s(step) for step in steps]
        axes.plot(list(map(other_cores, steps)), tails_ms, "o-", color=_COLOURS[arm], label=arm)
    slo_s = SLO_S[SCENARIOS[scenario].streams[MAIN].work_class]
    axes.axhline(1000 * slo_s, color="black", linestyle=":", label="SLO")
    axes.set(xlabel="Report and batch work, cores", ylabel="p99, ms", yscale="log")
    return _svg(figure, axes)


def _svg(figure: Figure, axes: Axes) -> str:
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=6, frameon=False)
    return to_svg(figure)
