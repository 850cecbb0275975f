"""python -m bench.inside [CASE...]: needs root, and takes about twenty minutes for all cases."""

import json
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Annotated

import typer
from rich.console import Console
from rich.table import Table

from bench.inside.cases import CASES
from bench.inside.delays import try_lending, try_shutdown
from bench.inside.trial import KERNEL, Figures, try_case

TRIALS = {name: partial(try_case, case) for name, case in CASES.items()}
TRIALS |= {"lending": partial(try_lending), "shutdown": partial(try_shutdown)}


def main(
    cases: Annotated[list[str] | None, typer.Argument(help=", ".join(TRIALS))] = None,
    arms: Annotated[str, typer.Option(help="Of kernel, rules and hdrl.")] = f"{KERNEL},hdrl",
    rounds: int = 3,
    seconds: Annotated[int, typer.Option(help="Measured in each round, after a warm-up.")] = 12,
    out: Annotated[Path, typer.Option(help="A folder for each round's figures.")] = Path(
        "runs/inside"
    ),
) -> None:
    """Measure at the client what dbsched changes inside one real PostgreSQL."""
    if unknown := set(cases or ()) - set(TRIALS):
        raise typer.BadParameter(f"no such case: {', '.join(sorted(unknown))}")
    out.mkdir(parents=True, exist_ok=True)
    for name in cases or TRIALS:
        figures = TRIALS[name](arms.split(","), rounds, seconds)
        (out / f"{name}.json").write_text(json.dumps(figures, indent=1))
        Console().print(_table(CASES[name].about if name in CASES else name, figures))


def _table(title: str, figures: dict[str, list[Figures]]) -> Table:
    table = Table("mean (least to most)", *figures, title=title, title_justify="left", box=None)
    names = dict.fromkeys(name for rounds in figures.values() for each in rounds for name in each)
    for name in names:
        columns = ([each[name] for each in rounds if name in each] for rounds in figures.values())
        cells = (f"{fmean(c):.4g} ({min(c):.3g} to {max(c):.3g})" if c else "" for c in columns)
        table.add_row(name, *cells)
    return table


typer.run(main)
