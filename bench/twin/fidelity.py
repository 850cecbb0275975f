"""Compares the twin with recorded real runs that played no part in its calibration."""

import argparse
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, median

from scipy import stats

from bench.twin import cases
from bench.twin.cases import Figures, Recording
from bench.twin.mirror import Mirror, calibrate

REPEATS = 9
"""A prediction is the median of this many runs in the twin. Each is as long as the real one, since
an overloaded database's latency grows with the length of the run."""


@dataclass(frozen=True)
class Pair:
    mix: str
    scheduler: str
    real: Figures
    twin: Figures

    def errors(self) -> dict[str, float]:
        """Relative to the real figure, as a mean over the run's kinds of work."""
        real, twin = self.real, self.twin
        return {
            "CPU share": _error(real.usage_cores, twin.usage_cores),
            "throughput": _error(real.operations_per_s, twin.operations_per_s),
            "p50": abs(twin.p50_s / real.p50_s - 1),
            "p99": abs(twin.p99_s / real.p99_s - 1),
        }


def pair_up(recording: Recording, mirror: Mirror, own_costs: bool = False) -> list[Pair]:
    """With `own_costs` the twin is told each run's CPU time for an operation. That is no longer a
    blind prediction, but it separates the twin's errors from the drift of the host's speed."""
    pairs = []
    for name, (mix, schedulers) in cases.HELD_OUT.items():
        for label, static in schedulers.items():
            real = recording.runs[name][label]
            costing = real if own_costs else recording.costings[name]
            seconds = recording.seconds[name]
            runs = [mirror.run(mix, static, costing, seconds, seed) for seed in range(REPEATS)]
            pairs.append(Pair(name, label, real, _median(runs)))
    return pairs


def mean_errors(pairs: list[Pair]) -> dict[str, float]:
    return {name: fmean(pair.errors()[name] for pair in pairs) for name in pairs[0].errors()}


def rank_agreement(pairs: list[Pair]) -> dict[str, float]:
    """For each mix, Spearman's correlation between the two rankings of its schedulers by p99."""
    p99s: dict[str, list[tuple[float, float]]] = {}
    for pair in pairs:
        p99s.setdefault(pair.mix, []).append((pair.real.p99_s, pair.twin.p99_s))
    return {mix: float(stats.spearmanr(each).statistic) for mix, each in p99s.items()}


def _median(runs: list[Figures]) -> Figures:
    def by_name(tables: list[dict[str, float]]) -> dict[str, float]:
        return {name: median(table[name] for table in tables) for name in tables[0]}

    return Figures(
        usage_cores=by_name([run.usage_cores for run in runs]),
        operations_per_s=by_name([run.operations_per_s for run in runs]),
        p50_s=median(run.p50_s for run in runs),
        p99_s=median(run.p99_s for run in runs),
    )


def _error(real: dict[str, float], twin: dict[str, float]) -> float:
    """The clients stand for other machines, so they are left out."""
    return fmean(abs(twin[name] / value - 1) for name, value in real.items() if name != "clients")


def _print_runs(pairs: list[Pair]) -> None:
    print(
        "| Mix | Scheduler | Real p99 (ms) | Twin p99 (ms) | CPU share error | Throughput error |"
    )
    print("|---" * 6 + "|")
    for pair in pairs:
        errors = pair.errors()
        print(
            f"| {pair.mix} | {pair.scheduler} | {pair.real.p99_s * 1000:.1f}"
            f" | {pair.twin.p99_s * 1000:.1f} | {errors['CPU share']:.1%}"
            f" | {errors['throughput']:.1%} |"
        )


def _summary(pairs: list[Pair]) -> str:
    errors = ", ".join(f"{name} {error:.1%}" for name, error in mean_errors(pairs).items())
    agreement = rank_agreement(pairs).values()
    each = ", ".join(f"{value:.2f}" for value in agreement)
    return f"mean errors: {errors}; Spearman within a mix {fmean(agreement):.2f} ({each})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--recording", type=Path, default=cases.RECORDING)
    recording = Recording.model_validate_json(parser.parse_args().recording.read_bytes())
    mirror = calibrate(recording)
    print(f"{recording.machine}\n{mirror}")
    pairs = pair_up(recording, mirror)
    _print_runs(pairs)
    print(f"Over {len(pairs)} held-out runs, {_summary(pairs)}")
    print(f"Given each run's own costs, {_summary(pair_up(recording, mirror, own_costs=True))}")


if __name__ == "__main__":
    main()
