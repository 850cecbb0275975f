"""One training run, a round at a time: collect, update each level in turn, validate (section 5.2).

A round's random numbers come from the seed and the round's number alone, so a run that is resumed
ends exactly as it would have without the interruption.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np
import torch

from dbsched_control.model.observation import SCHEMA
from dbsched_training.acting import Lever
from dbsched_training.batch import Batch
from dbsched_training.collect import Episode, jobs
from dbsched_training.collectors import Collect
from dbsched_training.config import Config
from dbsched_training.experience import (
    MetaStep,
    Transition,
    meta_steps,
    relative_rewards,
    transitions,
)
from dbsched_training.learner import Curves, Learner
from dbsched_training.networks.hdrl import Hdrl, Weights
from dbsched_training.twin.families import Family
from dbsched_training.validation import Scores, Validation


@dataclass(frozen=True)
class RunSpec:
    """All that the outcome of a run depends on."""

    config: Config
    seed: int
    training: Sequence[Family]
    validation: Sequence[Family]
    start: Weights | None = None
    """Of a model to go on from."""

    def fingerprint(self) -> str:
        settings = repr((SCHEMA, self.config, self.seed, self.training, self.validation))
        start = b"".join(array.tobytes() for array in (self.start or {}).values())
        return hashlib.sha256(settings.encode() + start).hexdigest()


@dataclass(frozen=True)
class Best:
    round: int
    validation: Scores
    weights: Weights


class Trainer:
    def __init__(self, spec: RunSpec, collect: Collect) -> None:
        self.spec, self._collect = spec, collect
        torch.manual_seed(spec.seed)
        networks = Hdrl(spec.config).to("cuda" if torch.cuda.is_available() else "cpu")
        if spec.start:
            networks.load(spec.start)
        self.learner = Learner(networks, spec.config)
        self._validation = Validation(spec.validation, spec.config, collect)
        self.round = 0
        self.best: Best | None = None

    @property
    def validated(self) -> bool:
        """Whether the last round ended in a validation."""
        config = self.spec.config
        return self.round % config.validate_every == 0 or self.round == config.rounds

    @property
    def finished(self) -> bool:
        config = self.spec.config
        waited = self.round - self.best.round if self.best else 0
        return self.round >= config.rounds or waited >= config.patience * config.validate_every

    def step(self) -> Curves:
        """Run a round, and give what there is to plot of it."""
        config, learner = self.spec.config, self.learner
        random = np.random.default_rng([self.spec.seed, self.round])
        torch.manual_seed(int(random.integers(2**63)))
        progress = self.round / config.rounds

        episodes, steps = self._gather(random)
        learner.anneal(progress)
        curves = {
            "episodes/reward": fmean(fmean(episode.rewards) for episode in episodes),
            "episodes/violation_rate": fmean(episode.violation_rate for episode in episodes),
            **learner.train_sub_controllers(random),
            **learner.train_to_adapt(random),
            **learner.train_meta_controller(steps, random),
        }
        self.round += 1
        if self.validated:
            scored = self._validation.judge(learner.networks)
            if not self.best or scored.score < self.best.validation.score:
                self.best = Best(self.round, scored, learner.networks.weights())
            curves["validation/score"] = scored.score
            curves |= {f"scores/{name}": score for name, score in scored.scores.items()}
        return curves

    def _gather(self, random: np.random.Generator) -> tuple[list[Episode], list[MetaStep]]:
        config, families, learner = self.spec.config, self.spec.training, self.learner
        first = self.round * config.scenarios
        tasks = [(first + index) % len(families) for index in range(config.scenarios)]
        scenarios = [families[task].draw(int(random.integers(2**63))) for task in tasks]
        seed = int(random.integers(2**62))
        episodes = self._collect(jobs(config, learner.networks.weights(), scenarios, seed))

        if self.round == 0 and not self.spec.start:
            batch = Batch.of([seen for each in episodes for seen, _ in each.decisions.values()])
            for networks in (learner.networks, learner.sac.target):
                networks.encoder.fit_scales(batch)

        steps: list[MetaStep] = []
        stored: list[Transition] = []
        forks = [
            (task, fork)
            for task, whole in zip(tasks, episodes, strict=True)
            for fork in whole.forks
        ]
        for task, fork in forks:
            for episode, rewards in zip(fork.replicas, relative_rewards(fork, config), strict=True):
                stored += transitions(episode, rewards, task, config)
                if fork.lever is Lever.MOVE:
                    steps += meta_steps(episode, rewards, config)
        learner.replay.add(stored)
        return episodes, steps
