"""One training run, a round at a time: collect, update each level in turn, validate (section 5.2).

The first rounds imitate the teacher. The rest fine-tune on paired rollouts.

A round's random numbers come from the seed and the round's number alone, so a run that is resumed
ends exactly as it would have without the interruption.
"""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np
import torch

from dbsched_control.model.observation import SCHEMA, Observation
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
from dbsched_training.learners.imitation import Lesson
from dbsched_training.networks.hdrl import Hdrl, Weights
from dbsched_training.teacher import Teacher
from dbsched_training.twin.families import Family
from dbsched_training.validation import Scores, Validation

IMITATION_SCENARIOS = 4
"""For each of `Config.scenarios`: with no forks they are that much cheaper."""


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
    def __init__(self, spec: RunSpec, collect: Collect, teacher: Teacher | None = None) -> None:
        self.spec, self._collect, self._teacher = spec, collect, teacher or Teacher()
        torch.manual_seed(spec.seed)
        networks = Hdrl(spec.config).to("cuda" if torch.cuda.is_available() else "cpu")
        if spec.start:
            networks.load(spec.start)
        self.learner = Learner(networks, spec.config)
        self._validation = Validation(spec.validation, spec.config, collect)
        rounds, share = spec.config.rounds, spec.config.imitation_share
        self._imitation_rounds = 0 if spec.start else math.ceil(share * rounds)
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
        learner = self.learner
        random = np.random.default_rng([self.spec.seed, self.round])
        torch.manual_seed(int(random.integers(2**63)))
        imitates = self.round < self._imitation_rounds
        episodes, curves = self._imitate(random) if imitates else self._fine_tune(random)
        curves["episodes/reward"] = fmean(fmean(episode.rewards) for episode in episodes)
        curves["episodes/violation_rate"] = fmean(episode.violation_rate for episode in episodes)
        self.round += 1
        if self.validated:
            scored = self._validation.judge(learner.networks)
            if not self.best or scored.score < self.best.validation.score:
                self.best = Best(self.round, scored, learner.networks.weights())
            curves["validation/score"] = scored.score
            curves |= {f"scores/{name}": score for name, score in scored.scores.items()}
        return curves

    def _imitate(self, random: np.random.Generator) -> tuple[list[Episode], Curves]:
        count = IMITATION_SCENARIOS * self.spec.config.scenarios
        _, episodes = self._play(count, random, explore=False)
        teacher, progress = self._teacher, self.round / self._imitation_rounds
        lessons = [Lesson.of(teacher, seen) for seen in _observations(episodes)]
        return episodes, self.learner.imitate(lessons, progress, random)

    def _fine_tune(self, random: np.random.Generator) -> tuple[list[Episode], Curves]:
        config, learner, first = self.spec.config, self.learner, self._imitation_rounds
        tasks, episodes = self._play(config.scenarios, random, explore=True)
        steps = self._remember(tasks, episodes)
        learner.anneal((self.round - first) / (config.rounds - first))
        return episodes, {
            **learner.train_sub_controllers(random),
            **learner.train_to_adapt(random),
            **learner.train_meta_controller(steps, random),
        }

    def _play(
        self, count: int, random: np.random.Generator, explore: bool
    ) -> tuple[list[int], list[Episode]]:
        """Gives each episode's family too."""
        families, learner = self.spec.training, self.learner
        tasks = [(self.round * count + index) % len(families) for index in range(count)]
        scenarios = [families[task].draw(int(random.integers(2**63))) for task in tasks]
        seed = int(random.integers(2**62)) if explore else None
        weights = learner.networks.weights()
        episodes = self._collect(jobs(self.spec.config, weights, scenarios, seed))
        if self.round == 0 and not self.spec.start:
            learner.networks.encoder.fit_scales(Batch.of(_observations(episodes)))
            learner.sac.begin()
        return tasks, episodes

    def _remember(self, tasks: list[int], episodes: list[Episode]) -> list[MetaStep]:
        """Put what the sub-controllers tried into the replay, and give the meta-controller's."""
        config = self.spec.config
        steps: list[MetaStep] = []
        stored: list[Transition] = []
        forks = [
            (task, fork)
            for task, whole in zip(tasks, episodes, strict=True)
            for fork in whole.forks
        ]
        for task, fork in forks:
            for episode, rewards in zip(fork.replicas, relative_rewards(fork, config), strict=True):
                if fork.lever is Lever.MOVE:
                    steps += meta_steps(episode, rewards, config)
                else:
                    stored += transitions(episode, rewards, task, config)
        self.learner.replay.add(stored)
        return steps


def _observations(episodes: list[Episode]) -> list[Observation]:
    return [seen for each in episodes for seen, _ in each.decisions.values()]
