"""`dbsched evaluate`."""

import json
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from dbsched_training.twin.evaluation import Evaluation, Score
    from dbsched_training.twin.families import Family
    from dbsched_training.twin.run import Scheduler


def evaluate(
    model: Annotated[
        str, typer.Option(help="hdrl, rules, a bundle file, or kernel for no policy at all.")
    ] = "hdrl",
    seed: Annotated[
        int, typer.Option(min=0, help="The same seed gives every model the same load.")
    ] = 0,
    scenarios: Annotated[
        list[Path] | None,
        typer.Option("--scenario", help="A YAML family to run in place of the test families."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Score a model in the twin, on scenarios that no model is trained on.

    The score weighs each class's share of operations over its SLO: oltp 10, vector 5, olap 3,
    background 1. Lower is better.
    """
    from rich.console import Console

    from dbsched_training.twin import evaluation
    from dbsched_training.twin.run import run

    scheduler = _scheduler(model)
    try:
        with Console(stderr=True).status("Simulating"):
            result = evaluation.evaluate(partial(run, scheduler=scheduler), _pool(scenarios), seed)
    except ValueError as error:
        if not scenarios:
            raise
        typer.echo(f"--scenario: {error}", err=True)
        raise typer.Exit(1) from None
    if as_json:
        families = {name: _figures(score) for name, score in result.families.items()}
        report = {"model": model, "seed": seed, **_figures(result.overall), "families": families}
        typer.echo(json.dumps(report, indent=2))
    else:
        _print_table(result)


def _scheduler(model: str) -> "Scheduler":
    from dbsched_api.bundle import BundleError
    from dbsched_control.model.onnx import load

    match model:
        case "kernel" | "rules":
            return model
    try:
        return load(model)
    except BundleError as error:
        typer.echo(f"--model: {error}", err=True)
        raise typer.Exit(1) from None


def _pool(paths: list[Path] | None) -> "tuple[Family, ...]":
    from dbsched_training.twin.families import families, read_family

    if not paths:
        return families("test")
    if len({path.stem for path in paths}) < len(paths):
        raise ValueError("a family is named after its file, so the files' names must differ")
    return tuple(read_family(path) for path in paths)


def _figures(score: "Score") -> dict[str, Any]:
    return {
        "weightedViolationRate": score.weighted_violation_rate,
        "violationRates": score.violation_rates,
        "utilisation": score.utilisation,
        "fairness": score.fairness,
        "scenarios": len(score.runs),
    }


def _print_table(result: "Evaluation") -> None:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    from dbsched_api.classes import CLASSES

    table = Table("Family", title="Operations over their SLO, in the twin", box=None)
    for heading in ("Weighted", *CLASSES, "CPU busy"):
        table.add_column(heading, justify="right")
    for name, score in [*result.families.items(), ("all", result.overall)]:
        rates = score.violation_rates
        table.add_row(
            Text(name),
            f"{score.weighted_violation_rate:.2%}",
            *(f"{rates[each]:.2%}" if each in rates else "-" for each in CLASSES),
            f"{score.utilisation:.0%}",
            style="bold" if name == "all" else None,
        )
    Console().print(table)
