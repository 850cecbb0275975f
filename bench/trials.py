"""The command line of a benchmark that plays its trials in rounds, arm by arm."""

import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean
from typing import Annotated, NamedTuple

import numpy as np
import typer
from rich.console import Console
from rich.table import Table

from bench.intervals import change, paired_ratio

Figures = dict[str, float]


class Trial(NamedTuple):
    about: str
    play: Callable[[Sequence[str], int, int], dict[str, list[Figures]]]
    """From the arms, the rounds and the seconds of each, to each round's figures by arm."""
    arms: str | None = None
    """Its own defaults, like the next."""
    seconds: int = 12


def run(name: str, trials: Mapping[str, Trial], default_arms: str) -> None:
    def main(
        cases: Annotated[list[str] | None, typer.Argument(help=", ".join(trials))] = None,
        arms: Annotated[str | None, typer.Option(help=f"Of {default_arms},rules.")] = None,
        rounds: int = 3,
        seconds: Annotated[int | None, typer.Option(help="Measured, after a warm-up.")] = None,
        out: Annotated[Path, typer.Option(help="A folder for the figures.")] = Path("runs", name),
    ) -> None:
        """Measure at the client what dbsched changes inside one real database."""
        if unknown := set(cases or ()) - set(trials):
            raise typer.BadParameter(f"no such case: {', '.join(sorted(unknown))}")
        out.mkdir(parents=True, exist_ok=True)
        for case in cases or trials:
            trial = trials[case]
            chosen = (arms or trial.arms or default_arms).split(",")
            figures = trial.play(chosen, rounds, seconds or trial.seconds)
            (out / f"{case}.json").write_text(json.dumps(figures, indent=1))
            Console().print(_table(trial.about, figures))

    typer.run(main)


@contextmanager
def real_time() -> Iterator[None]:
    """The client stands for another machine, and must not wait for a CPU itself."""
    os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))
    try:
        yield
    finally:
        os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))


def _table(title: str, figures: dict[str, list[Figures]]) -> Table:
    *others, last = figures
    headings = "mean (least to most)", *figures, *(f"{last} / {arm} (95%)" for arm in others)
    table = Table(*headings, title=title, title_justify="left", box=None)
    names = dict.fromkeys(name for rounds in figures.values() for each in rounds for name in each)
    for name in names:
        columns = [[each[name] for each in rounds if name in each] for rounds in figures.values()]
        cells = (f"{fmean(c):.4g} ({min(c):.3g} to {max(c):.3g})" if c else "" for c in columns)
        table.add_row(name, *cells, *(_ratio(columns[-1], other) for other in columns[:-1]))
    return table


def _ratio(ours: list[float], theirs: list[float]) -> str:
    if not (len(ours) == len(theirs) > 1 and any(theirs)):
        return ""
    if min(ours + theirs) <= 0:
        # A round with nothing late has no logarithm, so this is the ratio of the means.
        less_one, half = change(np.array(ours), np.array(theirs))
        return f"{1 + less_one:.2f} ± {half:.2f}"
    return "{:.2f} ({:.2f} to {:.2f})".format(*paired_ratio(np.array(ours), np.array(theirs)))
