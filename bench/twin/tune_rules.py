"""Searches the constants of `rules` with Optuna, on the training and validation families.

The yardstick for a model is the best `rules` that we can make. The ranges hold only what is safe on
a real node: the classes stay in order, and protection rises within seconds and fades over many.
"""

import argparse
import random
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

import optuna

from dbsched_control.tuning import Tuning
from dbsched_training.twin.families import families
from dbsched_training.twin.run import run
from dbsched_training.twin.scenario import Scenario

RANGES = {
    # Each class's priority over that of the next.
    "oltp_over_vector": (1.0, 8.0),
    "vector_over_olap": (1.5, 30.0),
    "olap_over_background": (1.0, 20.0),
    "protect_above": (0.15, 0.8),
    "relax_over_protect": (0.2, 0.8),
    "protect_per_s": (0.1, 1.0),
    "relax_per_s": (0.003, 0.05),
    "blind_wait_ratio": (0.2, 2.0),
    "sighted_wait_ratio": (0.5, 8.0),
    "fairness": (0.1, 1.0),
    "cap_above": (0.6, 2.0),
    "squeeze_per_s": (0.02, 0.5),
    "release_per_s": (0.01, 0.2),
}
FIRST_GUESS = dict(
    zip(RANGES, (2, 7.5, 4, 0.5, 0.5, 0.5, 0.01, 0.5, 2, 0.5, 0.8, 0.25, 0.02), strict=True)
)
_SEARCH_SEEDS = range(1000, 1005)
_FINAL_SEEDS = range(2000, 2008)
_FINALISTS = 3
_LATEST_CAP = 1.5
"""The score would have caps later still, but a lasting breach must be answered."""
_MOST_CORES = 8
"""A larger node costs more to simulate, and counts no more."""


def tuning_of(values: dict[str, float]) -> Tuning:
    rest = dict(values)
    olap = rest.pop("olap_over_background")
    vector = olap * rest.pop("vector_over_olap")
    oltp = vector * rest.pop("oltp_over_vector")
    rest["relax_below"] = rest["protect_above"] * rest.pop("relax_over_protect")
    return Tuning(
        (_rounded(oltp), _rounded(vector), _rounded(olap), 1.0),
        **{name: _rounded(value) for name, value in rest.items()},
    )


def search(scenarios: Sequence[Scenario], trials: int) -> list[Tuning]:
    """The best few. A trial ends once it is losing to the best so far on the same scenarios."""

    def objective(trial: optuna.Trial) -> float:
        tuning = tuning_of(
            {name: trial.suggest_float(name, *span, log=True) for name, span in RANGES.items()}
        )
        best = trial.study.best_trial.intermediate_values if trial.number else {}
        order = random.Random(trial.number).sample(range(len(scenarios)), len(scenarios))
        losses = []
        for index in order:
            rate = _violation_rate(scenarios[index], tuning)
            trial.report(rate, index)
            losses.append(rate - best.get(index, 0.0))
            if best and len(losses) >= 20 and fmean(losses) > 0 and trial.should_prune():
                break
        # The sampler learns more from an estimate than from a pruned trial.
        estimate = fmean(best.values() or [0.0]) + fmean(losses)
        print(f"{trial.number:3} {estimate:.4f} on {len(losses):3} {tuning}", flush=True)
        return estimate

    study = optuna.create_study(
        sampler=optuna.samplers.TPESampler(seed=0, multivariate=True),
        pruner=optuna.pruners.WilcoxonPruner(p_threshold=0.3),
    )
    study.enqueue_trial(FIRST_GUESS)
    study.optimize(objective, n_trials=trials)
    ranked = sorted(study.trials, key=lambda trial: trial.values[0])
    finalists = [tuning_of(trial.params) for trial in ranked[:_FINALISTS]]
    return [replace(each, cap_above=min(each.cap_above, _LATEST_CAP)) for each in finalists]


def _scenarios(seeds: range) -> list[Scenario]:
    pool = (*families("training"), *families("validation"))
    drawn = (family.draw(seed) for family in pool for seed in seeds)
    return [scenario for scenario in drawn if scenario.cores <= _MOST_CORES]


def _violation_rate(scenario: Scenario, tuning: Tuning) -> float:
    return run(scenario, "rules", tuning).weighted_violation_rate


def _rounded(value: float) -> float:
    return float(f"{value:.2g}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=50)
    options = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    finalists = search(_scenarios(_SEARCH_SEEDS), options.trials)
    fresh = _scenarios(_FINAL_SEEDS)
    print(f"The first guess, then the finalists, on {len(fresh)} other scenarios:")
    for tuning in (tuning_of(FIRST_GUESS), *finalists):
        rate = fmean(_violation_rate(scenario, tuning) for scenario in fresh)
        print(f"{rate:.4f} {tuning}", flush=True)


if __name__ == "__main__":
    main()
