"""The results as one HTML page that needs no other file."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

import jinja2

from bench.suite import comparison, plots
from bench.suite.arms import OURS
from bench.suite.comparison import Comparison, Measure, other_cores, p99_s, violations
from bench.suite.figures import Figures
from bench.suite.results import Results
from bench.suite.scenarios import SCENARIOS, SLO_S
from bench.suite.targets import targets

VERDICTS = {True: "met", False: "missed", None: "unknown"}
COLUMNS: dict[str, tuple[Measure, str]] = {
    "p50, ms": (lambda runs: 1000 * fmean(run.main.p50_s for run in runs), ",.1f"),
    "p99, ms": (lambda runs: 1000 * p99_s(runs), ",.1f"),
    "Weighted violations": (lambda runs: fmean(run.violation_rate for run in runs), ".2%"),
    "Other work, cores": (other_cores, ".2f"),
    "CPU use": (lambda runs: fmean(run.cpu_use for run in runs), ".0%"),
    "Machine's speed": (lambda runs: fmean(run.speed for run in runs), ".2f"),
    "Agent, of a core": (lambda runs: fmean(run.agent_cores for run in runs), ".1%"),
}
RATIOS: dict[str, Measure] = {"p99": p99_s, "Violations": violations, "Other work": other_cores}


def write(results: Results, folder: Path) -> Path:
    """Also the plot that the README shows."""
    (folder / "peers.svg").write_text(plots.tails(Comparison(results)), encoding="utf-8")
    (path := folder / "report.html").write_text(page(results), encoding="utf-8")
    return path


def page(results: Results) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    runs = Comparison(results)
    return environment.get_template("report.html.j2").render(
        results=results,
        runs=runs,
        targets=list(targets(runs)),
        verdicts=VERDICTS,
        scenarios=SCENARIOS,
        slo_s=SLO_S,
        columns=COLUMNS,
        ratios=RATIOS,
        ours=OURS,
        capacity_cores=comparison.capacity_cores,
        guard=_guard,
        plots=plots,
    )


def _guard(runs: Sequence[Figures]) -> str:
    kinds = sorted({kind for run in runs for kind in run.guard})
    shares = {kind: fmean(run.guard.get(kind, 0.0) for run in runs) for kind in kinds}
    return ", ".join(f"{kind} {share:.0%}" for kind, share in shares.items())
