"""`make demo`: one PostgreSQL, first in shadow and then enforced, as its clients see it."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Annotated

import typer
from rich.console import Console
from rich.progress import Progress, TaskID
from rich.table import Table

from bench.inside.cases import LOCK_HOLDER, PAYMENTS, REPORTS, SCHEMA
from bench.shop import SLO_S, Shop
from dbsched_api.classes import WorkClass
from testbed.cgroups import why_unavailable
from testbed.load import Load

WARM_UP_S = 4
MODES = ("Shadow", "Enforce")
NEIGHBOURS = "Beside three busy neighbours"
INSIDE = "With twelve reports in the instance"
LOCKED = "With a report that holds a row lock"

console = Console()


@dataclass(frozen=True)
class Seen:
    p99_s: float
    over_slo: float
    busy: float
    reports_per_s: float | None


Story = dict[str, list[Seen]]
"""By act: what was seen in each of `MODES`."""


def main(
    seconds: Annotated[int, typer.Option(min=1, help="Measured in each mode of each act.")] = 14,
) -> None:
    """Show what dbsched does for a PostgreSQL under load."""
    if reason := why_unavailable():
        console.print(f"[yellow]This is a simulation, not a real kernel: {reason}.[/]")
        story, source = in_the_twin(), "Simulated in the twin"
    else:
        story, source = (
            on_the_kernel(seconds),
            "A real PostgreSQL on this kernel, timed by pgbench",
        )
    for act, (before, after) in story.items():
        console.print(_table(act, before, after))
    console.print(
        f"\n{source}.\nThe model is hdrl. Shadow changes nothing: it is the kernel alone."
    )


def on_the_kernel(seconds: int) -> Story:
    acts = {
        NEIGHBOURS: {"oltp": PAYMENTS},
        INSIDE: {"oltp": PAYMENTS, "reports": REPORTS},
        LOCKED: {"oltp": PAYMENTS, "reports": REPORTS, "holder": LOCK_HOLDER},
    }
    story: Story = {act: [] for act in acts}
    with Progress(console=console, transient=True, refresh_per_second=2) as progress:
        task = progress.add_task("Setting up PostgreSQL", total=len(acts) * len(MODES) * seconds)
        with Shop() as shop:
            shop.db.sql(SCHEMA)
            for act, loads in acts.items():
                count = 3 if act == NEIGHBOURS else 0
                neighbours = [shop.add_neighbour(f"batch-{number}") for number in range(count)]
                with shop.running(MODES[0]) as agent:
                    for mode in MODES:
                        agent.set_policy(shop.policy(mode))
                        progress.update(task, description=f"{act}: {mode}")
                        seen = _watch(shop, loads, seconds, progress, task)
                        console.print(f"{act}: {mode}, p99 {1000 * seen.p99_s:,.1f} ms")
                        story[act].append(seen)
                for pod in neighbours:
                    shop.node.remove_pod(pod)
    return story


def _watch(
    shop: Shop, loads: Mapping[str, Load], seconds: int, progress: Progress, task: TaskID
) -> Seen:
    measured = shop.play(loads, WARM_UP_S, seconds, window=partial(_pass, progress, task))
    oltp, reports = measured.operations["oltp"], measured.operations.get("reports")
    reports_per_s = reports.completed / measured.duration_s if reports else None
    return Seen(oltp.percentile_s(99), oltp.share_over(SLO_S), measured.busy, reports_per_s)


def _pass(progress: Progress, task: TaskID, seconds: float) -> None:
    for _ in range(round(seconds)):
        time.sleep(1)
        progress.advance(task)


def in_the_twin() -> Story:
    from dbsched_control.model.onnx import load
    from dbsched_training.twin.families import demo
    from dbsched_training.twin.outcomes import Outcomes
    from dbsched_training.twin.run import run

    def seen(outcomes: Outcomes) -> Seen:
        oltp, olap = outcomes.classes[WorkClass.OLTP], outcomes.classes.get(WorkClass.OLAP)
        reports_per_s = olap.operations_per_s if olap else None
        return Seen(oltp.p99_s, oltp.violation_rate or 0.0, outcomes.utilisation, reports_per_s)

    with console.status("Compiling and running the twin"):
        scenarios = {NEIGHBOURS: demo("neighbours"), INSIDE: demo("reports"), LOCKED: demo("lock")}
        return {
            act: [seen(run(scenario, "kernel")), seen(run(scenario, load("hdrl")))]
            for act, scenario in scenarios.items()
        }


def _table(act: str, before: Seen, after: Seen) -> Table:
    table = Table(title=f"\n{act}", title_justify="left", title_style="bold", min_width=64)
    table.add_column()
    for heading in (*MODES, "Change"):
        table.add_column(heading, justify="right")
    rows = [
        ("OLTP p99", "{:,.1f} ms", 1000 * before.p99_s, 1000 * after.p99_s),
        (f"Over the SLO of {1000 * SLO_S:g} ms", "{:.2%}", before.over_slo, after.over_slo),
        ("CPU busy", "{:.1%}", before.busy, after.busy),
    ]
    if before.reports_per_s is not None and after.reports_per_s is not None:
        rows.append(("Reports a second", "{:.1f}", before.reports_per_s, after.reports_per_s))
    for name, form, was, now in rows:
        table.add_row(
            name, form.format(was), form.format(now), f"{now / was - 1:+.0%}" if was else ""
        )
    return table


if __name__ == "__main__":
    typer.run(main)
