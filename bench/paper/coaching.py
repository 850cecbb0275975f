"""Training for every learned row: the same families, the same count of control ticks, one seed.

A row is judged as its last update left it. Validation only draws the curve of convergence.
"""

import os
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean

import numpy as np
import torch
from scipy.signal import lfilter

from bench.paper.allocation import PERIOD_S, BudgetPolicy
from bench.paper.baselines.baseline import Baseline, Step
from bench.paper.flat import FlatTeacher, tie_classes
from bench.paper.play import Scheduler
from bench.paper.variants import Variant
from dbsched_control.model.answer import Answer
from dbsched_control.model.observation import Observation
from dbsched_training.acting import choose
from dbsched_training.collect import Episode, Job
from dbsched_training.collectors import collect_here
from dbsched_training.config import Config
from dbsched_training.networks.hdrl import Hdrl, Weights, weights_from_bytes, weights_to_bytes
from dbsched_training.teacher import Teacher
from dbsched_training.trainer import IMITATION_SCENARIOS, RunSpec, Trainer
from dbsched_training.twin.families import Family, families
from dbsched_training.twin.scenario import Scenario

EPISODE_TICKS: int = Scenario.model_fields["duration_s"].default
CONFIG = Config(scenarios=9, validation_seeds=1, validate_every=100_000)
IMITATION_SHARE = 1 / 3
"""Of the ticks."""
DISCOUNT = 0.5
"""For each of a baseline's periods."""
_SCENARIOS_AN_UPDATE = 4
_IMITATION_ROUND_TICKS = IMITATION_SCENARIOS * CONFIG.scenarios * EPISODE_TICKS
_ROUND_TICKS = round(
    CONFIG.scenarios * (EPISODE_TICKS + CONFIG.forks * CONFIG.replicas * CONFIG.fork_ticks)
)
_TRAINING = [Family(each.name, each.template | {"cores": "2|2|4"}) for each in families("training")]
"""A larger node costs more for each tick, and the paper's scenarios have four cores."""
_POD = {"like": "batch", "workloads": [{"like": "busy"}]}
_BRIEF = [Family("brief", {"cores": 1, "duration_s": 2, "warm_up_s": 0, "pods": [_POD]})]
"""A trainer must validate on something, and its choice of the best round is not used."""

Stages = list[tuple[int, Scheduler]]
"""Ticks so far, and the scheduler as it was then."""


class TorchModel:
    def __init__(self, weights: Weights) -> None:
        self.networks = Hdrl(CONFIG).eval()
        self.networks.load(weights)

    def act(self, observation: Observation) -> Answer:
        return choose(self.networks, [observation], [0], None)[0].answer


def train_hdrl(ticks: int, variant: Variant, folder: Path) -> Stages:
    spent, start, stages = 0, None, []
    if variant.imitates:
        rounds = max(round(IMITATION_SHARE * ticks / _IMITATION_ROUND_TICKS), 1)
        spent, start = rounds * _IMITATION_ROUND_TICKS, _imitated(variant, rounds, folder)
        stages.append((spent, start))
    if variant.fine_tunes:
        rounds = max(round((ticks - spent) / _ROUND_TICKS), 1)
        config = CONFIG.changed(variant.changes | {"rounds": rounds, "imitation_share": 0})
        for done, weights in enumerate(_rounds(variant, config, start), 1):
            stages.append((spent + done * _ROUND_TICKS, weights))
    return [(at, Scheduler(partial(variant.new_policy, TorchModel(each)))) for at, each in stages]


def _imitated(variant: Variant, rounds: int, folder: Path) -> Weights:
    """Kept in a file, for the variants that differ only in what follows."""
    pupil = replace(variant, changes={}, fine_tunes=True, learned_order=True)
    path = folder / f"imitation-{zlib.crc32(repr((pupil, rounds)).encode()):08x}.npz"
    if not path.exists():
        *_, weights = _rounds(pupil, CONFIG.changed({"rounds": rounds, "imitation_share": 1}), None)
        draft = path.with_suffix(f".{os.getpid()}")
        draft.write_bytes(weights_to_bytes(weights))
        draft.replace(path)
    return weights_from_bytes(path.read_bytes())


def _rounds(variant: Variant, config: Config, start: Weights | None) -> Iterator[Weights]:
    def collect(work: Sequence[Job]) -> list[Episode]:
        return collect_here([replace(job, new_policy=variant.new_policy) for job in work])

    # Fine-tuning counts its rounds from 0 again, so with one seed it would meet the same scenarios.
    seed = 2 * variant.seed + (config.imitation_share == 0)
    spec = RunSpec(config, seed, _TRAINING, _BRIEF, start)
    trainer = Trainer(spec, collect, Teacher() if variant.meta_controller else FlatTeacher())
    if not variant.by_class:
        tie_classes(trainer.learner.networks.subs)
    while not trainer.finished:
        trainer.step()
        yield trainer.learner.networks.weights()


def train_baseline(ticks: int, kind: type[Baseline]) -> Stages:
    torch.manual_seed(seed := Variant().seed)
    baseline, random, pool = kind(), np.random.default_rng(seed), _TRAINING
    an_update = _SCENARIOS_AN_UPDATE * CONFIG.replicas * EPISODE_TICKS
    stages = []
    for update in range(1, max(round(ticks / an_update), 1) + 1):
        tasks = range(update * _SCENARIOS_AN_UPDATE, (update + 1) * _SCENARIOS_AN_UPDATE)
        scenarios = [pool[task % len(pool)].draw(int(random.integers(2**63))) for task in tasks]
        baseline.learn([step for scenario in scenarios for step in explore(baseline, scenario)])
        with torch.random.fork_rng(devices=[]):
            kept = kind().eval()
        kept.load_state_dict(baseline.state_dict())
        stages.append((update * an_update, Scheduler(partial(BudgetPolicy, kept.choose))))
    return stages


def validation_rate(scheduler: Scheduler) -> float:
    scenarios = (family.draw(0) for family in families("validation"))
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
