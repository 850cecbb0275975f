"""Bayesian search for a training configuration, judged on the validation families."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import optuna
from optuna.storages.journal import JournalFileBackend

from dbsched_training.collectors import Collect
from dbsched_training.trainer import RunSpec, Trainer

RANDOM_TRIALS = 5
LOG_RANGES = {
    "learning_rate": (1e-4, 3e-3),
    "encoder_learning_rate": (3e-5, 1e-3),
    "first_temperature": (1e-4, 1e-2),
    "correction_cost": (2e-2, 5e-1),
    "move_cost": (1e-3, 5e-2),
    "curiosity": (1e-3, 1e-1),
}
CHOICES = {
    "batch": (64, 128, 256, 512),
    "width": (16, 24, 32),
    "layers": (1, 2, 3),
    "hold_ticks": (10, 25, 50),
}


def tune(
    spec: RunSpec, trials: int, folder: Path, collect: Collect, report: Callable[[str], None]
) -> dict[str, Any]:
    """The best settings after this many trials in all, those kept in the folder included.

    The first trial is the spec's own configuration, so the result is never worse than that.
    """
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    folder.mkdir(parents=True, exist_ok=True)
    log = JournalFileBackend(str(folder / "study.log"))
    study = optuna.create_study(
        study_name=spec.fingerprint(),
        storage=optuna.storages.JournalStorage(log),
        pruner=optuna.pruners.MedianPruner(RANDOM_TRIALS),
        load_if_exists=True,
    )

    def objective(trial: optuna.Trial) -> float:
        settings: dict[str, Any] = {}
        if study.get_trials(states=[optuna.trial.TrialState.COMPLETE]):
            for name, (low, high) in LOG_RANGES.items():
                settings[name] = trial.suggest_float(name, low, high, log=True)
            for name, choices in CHOICES.items():
                settings[name] = trial.suggest_categorical(name, choices)
        trainer = Trainer(replace(spec, config=spec.config.changed(settings)), collect)
        while not trainer.finished:
            if score := trainer.step().get("validation/score"):
                trial.report(score, trainer.round)
                if trial.should_prune():
                    report(f"trial {trial.number}: stopped at {score:.3f}")
                    raise optuna.TrialPruned
        assert trainer.best is not None
        report(f"trial {trial.number}: {trainer.best.validation.score:.3f}")
        return trainer.best.validation.score

    judged = [optuna.trial.TrialState.COMPLETE, optuna.trial.TrialState.PRUNED]
    for number in range(len(study.get_trials(states=judged)), trials):
        # Seeded for each trial, or a resumed study would draw its first trials again.
        seed = (spec.seed + number) % 2**32
        study.sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=RANDOM_TRIALS)
        study.optimize(objective, n_trials=1)
    return study.best_params
