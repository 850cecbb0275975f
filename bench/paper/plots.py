"""The paper's figures 3, 5, 6 and 7, as one plot."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, PercentFormatter

from bench.intervals import interval
from bench.paper.baselines import BASELINES
from bench.paper.parts import ATTENTION, DAY_BINS, DAYS, RULES, TEACHER, Part
from bench.paper.variants import FLAT, FRONTIER, HDRL
from bench.svg import to_svg

Parts = Mapping[str, Part]


def figure(parts: Parts) -> str:
    whole = Figure((11, 9), layout="constrained")
    plots = (_day, _frontier, _convergence, _attention)
    for axes, plot in zip(whole.subplots(2, 2).flat, plots, strict=True):
        plot(axes, parts)
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(frameon=False, loc="upper center", bbox_to_anchor=(0.5, -0.17), ncols=2)
    return to_svg(whole)


def _day(axes: Axes, parts: Parts) -> None:
    for part, name in DAYS.items():
        late = parts[part].scores["late"]
        label = f"{name.replace('`', '')}: {np.mean(late):.2%}"
        axes.stairs(late, np.linspace(0, 24, DAY_BINS + 1), baseline=None, label=label)
    axes.set_yscale("symlog", linthresh=0.001)
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=1))
    axes.set(title="24 hours", xlabel="Hour", ylabel="Weighted violations", xticks=range(0, 25, 3))


def _frontier(axes: Axes, parts: Parts) -> None:
    for name in (HDRL, *FRONTIER):
        use, p99 = (np.array(parts[name].scores[key]) for key in ("utilisation", "p99_ms"))
        label = "0.97, 0.01, 0.01, 0.01" if name == HDRL else name
        axes.errorbar(use.mean(), p99.mean(), interval(p99), interval(use), "o", label=label)
    title = "Reward weights: SLO, utilisation, fairness, stability"
    axes.set(title=title, xlabel="CPU use, %", ylabel="OLTP p99, ms")


def _convergence(axes: Axes, parts: Parts) -> None:
    [(_, rules)] = parts[RULES].curve
    axes.axhline(1, color="black", linestyle=":", label="rules")
    [(_, teacher)] = parts[TEACHER].curve
    axes.axhline(teacher / rules, color="black", linestyle="--", label="The teacher")
    for name in (HDRL, FLAT, *BASELINES):
        ticks, rates = np.transpose(parts[name].curve)
        axes.plot(ticks, rates / rules, marker=".", label=name)
    axes.xaxis.set_major_formatter(EngFormatter())
    axes.set(
        title="Convergence", xlabel="Control ticks", ylabel="Validation violations over rules'"
    )


def _attention(axes: Axes, parts: Parts) -> None:
    shares = parts[ATTENTION].scores
    places, (given, even) = np.arange(len(shares)), np.transpose(list(shares.values()))
    axes.barh(places - 0.2, given, 0.4, label="hdrl")
    axes.barh(places + 0.2, even, 0.4, label="If all edges were alike", color="#8c8c8c")
    axes.set_yticks(places, list(shares))
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.set(title="Attention, by kind of edge", xlabel="Share of all attention")
