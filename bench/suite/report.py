"""The results as one HTML page that needs no other file."""

from math import isnan
from pathlib import Path

import jinja2
import numpy as np

from bench.intervals import Samples, interval
from bench.suite import plots
from bench.suite.comparison import Comparison, Measure, p99_s, targets, violation_rate
from bench.suite.figures import Figures
from bench.suite.operations import SLO_S
from bench.suite.peers import CANDIDATES
from bench.suite.results import Results
from bench.suite.scenarios import MAIN, SCENARIOS
from dbsched_api.classes import WorkClass

COLUMNS: dict[str, tuple[Measure, str]] = {
    "Weighted violations": (violation_rate, ".2%"),
    "p50, ms": (lambda run: 1000 * run.streams[MAIN].p50_s, ",.1f"),
    "p99, ms": (lambda run: 1000 * p99_s(run), ",.1f"),
    "p99.9, ms": (lambda run: 1000 * run.streams[MAIN].p999_s, ",.0f"),
    "Payments a second": (lambda run: run.streams[MAIN].per_s, ".0f"),
    "Report work, cores": (lambda run: run.work_cores(WorkClass.OLAP), ".2f"),
    "Batch work, cores": (lambda run: run.work_cores(WorkClass.BACKGROUND), ".2f"),
    "CPU use": (lambda run: run.cpu_use, ".0%"),
    "Fairness": (lambda run: run.fairness, ".2f"),
    "Variation of shares": (lambda run: run.share_variation, ".2f"),
    "Machine's speed": (lambda run: run.speed, ".2f"),
    "Agent, of a core": (lambda run: run.agent_cores, ".1%"),
}


def page(results: Results) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    return environment.get_template("report.html.j2").render(
        results=results,
        rounds=Comparison(results, "rounds"),
        screening=Comparison(results, "screening"),
        targets=list(targets(results)),
        peers={arm: results.tuned(arm) for arm in CANDIDATES},
        scenarios=SCENARIOS,
        slo_s=SLO_S,
        columns=COLUMNS,
        cell=_cell,
        guard=_guard,
        plots=plots,
    )


def _cell(values: Samples, form: str) -> str:
    if not len(values):
        return ""
    margin = interval(values)
    return f"{values.mean():{form}}" + ("" if isnan(margin) else f" ± {margin:{form}}")


def _guard(runs: list[Figures]) -> str:
    kinds = sorted({kind for run in runs for kind in run.guard})
    shares = {kind: np.mean([run.guard.get(kind, 0.0) for run in runs]) for kind in kinds}
    return ", ".join(f"{kind} {share:.0%}" for kind, share in shares.items())
