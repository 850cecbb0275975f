"""Training for every learned row: the same families, the same count of control ticks, one seed.

A row is judged as its last update left it. Validation only draws the curve of convergence.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.signal import lfilter

from bench.paper.allocation import PERIOD_S, BudgetPolicy
from bench.paper.baselines.baseline import Baseline, Step
from bench.paper.play import Scheduler
from dbsched_control.model.observation import Correction, Observation
from dbsched_control.model.observer import Observer
from dbsched_control.policies.hdrl import Hdrl as HdrlPolicy
from dbsched_training.acting import choose
from dbsched_training.collect import Episode, Job
from dbsched_training.collectors import collect_here
from dbsched_training.config import Config
from dbsched_training.networks.hdrl import Hdrl
from dbsched_training.trainer import RunSpec, Trainer
from dbsched_training.twin.families import families
from dbsched_training.twin.scenario import Scenario

SEED = 1
EPISODE_TICKS: int = Scenario.model_fields["duration_s"].default
CONFIG = Config(scenarios=16, validation_seeds=2, patience=1000)
VALIDATIONS = 5
DISCOUNT = 0.5
"""For each of a baseline's periods."""
_SCENARIOS_AN_UPDATE = 4


class Trained(NamedTuple):
    scheduler: Scheduler
    curve: list[tuple[int, float]]
    """Ticks so far, and the weighted violation rate on the validation families."""


class TorchModel:
    def __init__(self, networks: Hdrl) -> None:
        self._networks = networks.eval()

    def act(self, observation: Observation) -> Correction:
        return choose(self._networks, [observation], [0], None)[0].correction


def train_hdrl(
    ticks: int, changes: dict[str, Any], new_observer: Callable[[], Observer]
) -> Trained:
    def collect(work: Sequence[Job]) -> list[Episode]:
        return collect_here([replace(job, new_observer=new_observer) for job in work])

    explored = CONFIG.forks * CONFIG.replicas * CONFIG.fork_ticks
    a_round = int(CONFIG.scenarios * (EPISODE_TICKS + explored))
    rounds = max(round(ticks / a_round), 1)
    config = CONFIG.changed(changes | {"rounds": rounds, "validate_every": _gap(rounds)})
    trainer = Trainer(RunSpec(config, SEED, families("training"), families("validation")), collect)
    curve = []
    while not trainer.finished:
        if (rate := trainer.step().get("scores/model")) is not None:
            curve.append((trainer.round * a_round, rate))
    model = TorchModel(trainer.learner.networks.cpu())
    return Trained(Scheduler(lambda: HdrlPolicy(model, new_observer())), curve)


def train_baseline(ticks: int, kind: type[Baseline]) -> Trained:
    torch.manual_seed(SEED)
    baseline, random, pool = kind(), np.random.default_rng(SEED), families("training")
    scheduler = Scheduler(partial(BudgetPolicy, baseline.choose))
    an_update = _SCENARIOS_AN_UPDATE * CONFIG.replicas * EPISODE_TICKS
    updates, curve = max(round(ticks / an_update), 1), []
    for update in range(1, updates + 1):
        baseline.train()
        tasks = range(update * _SCENARIOS_AN_UPDATE, (update + 1) * _SCENARIOS_AN_UPDATE)
        scenarios = [pool[task % len(pool)].draw(int(random.integers(2**63))) for task in tasks]
        baseline.learn([step for scenario in scenarios for step in explore(baseline, scenario)])
        baseline.eval()
        if update % _gap(updates) == 0 or update == updates:
            curve.append((update * an_update, validation_rate(scheduler)))
    return Trained(scheduler, curve)


def validation_rate(scheduler: Scheduler) -> float:
    seeds = range(CONFIG.validation_seeds)
    scenarios = (family.draw(seed) for family in families("validation") for seed in seeds)
    return fmean(scheduler.play(each).outcomes.weighted_violation_rate for each in scenarios)


def explore(baseline: Baseline, scenario: Scenario) -> Iterator[Step]:
    """Several episodes with the same arrivals, each rewarded for beating their mean."""
    policies = [BudgetPolicy(baseline.choose) for _ in range(CONFIG.replicas)]
    scheduler = Scheduler(iter(policies).__next__)
    late = np.array([scheduler.play(scenario).late[1:].sum(1) for _ in policies])
    costs = np.add.reduceat(late, range(0, late.shape[1], PERIOD_S), axis=1) / PERIOD_S
    rewards = (costs.mean(0) - costs) / (CONFIG.reward_floor + costs.mean())
    gains = lfilter([1], [1, -DISCOUNT], rewards[:, ::-1])[:, ::-1]
    for each, earned, gained in zip(policies, rewards.tolist(), gains.tolist(), strict=True):
        for at, tilt in enumerate(each.tilts):
            following = each.seen[: at + 2] if at + 1 < len(each.seen) else None
            yield Step(each.seen[: at + 1], tilt, earned[at], gained[at], following)


def _gap(updates: int) -> int:
    return -(-updates // VALIDATIONS)
