"""`dbsched evaluate`."""

import json
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from dbsched_training.twin.evaluation import Evaluation, Score
    from dbsched_training.twin.run import Scheduler


def evaluate(
    model: Annotated[
        str, typer.Option(help="hdrl, rules, a bundle file, or kernel for no policy at all.")
    ] = "hdrl",
    seed: Annotated[
        int, typer.Option(min=0, help="The same seed gives every model the same load.")
    ] = 0,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Score a model in the twin, on scenarios that no model is trained on.

    The score weighs each class's share of operations over its SLO: oltp 10, vector 5, olap 3,
    background 1. Lower is better.
    """
    scheduler = _scheduler(model)

    from rich.console import Console

    from dbsched_training.twin import evaluation
    from dbsched_training.twin.run import run

    with Console(stderr=True).status("Running the test families"):
        result = evaluation.evaluate(lambda scenario: run(scenario, scheduler), seed)
    if as_json:
        families = {name: _figures(score) for name, score in result.families.items()}
        report = {"model": model, "seed": seed, **_figures(result.overall), "families": families}
        typer.echo(json.dumps(report, indent=2))
    else:
        _print_table(result)


def _scheduler(model: str) -> "Scheduler":
    from dbsched_api.bundle import BundleError
    from dbsched_control.model import load

    match model:
        case "kernel" | "rules":
            return model
    try:
        return load(model)
    except BundleError as error:
        typer.echo(f"--model: {error}", err=True)
        raise typer.Exit(1) from None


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

    from dbsched_api.classes import CLASSES

    table = Table("Family", title="Operations over their SLO, in the twin", box=None)
    for heading in ("Weighted", *CLASSES, "CPU busy"):
        table.add_column(heading, justify="right")
    for name, score in {**result.families, "all": result.overall}.items():
        rates = score.violation_rates
        table.add_row(
            name,
            f"{score.weighted_violation_rate:.2%}",
            *(f"{rates[each]:.2%}" if each in rates else "-" for each in CLASSES),
            f"{score.utilisation:.0%}",
            style="bold" if name == "all" else None,
        )
    Console().print(table)
