"""Collectors play episodes in the twin, in step, so that the networks answer them as one batch.

Most of the time no SLO is at risk and there is nothing to learn. So a scenario is first played as
an agent would, and only then explored: from the moments before it went badly, several times over.
"""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch

from dbsched_control.model.observation import Observation
from dbsched_control.policies import hdrl
from dbsched_training.acting import Choice, Exploration, Lever, choose, levers
from dbsched_training.config import Config
from dbsched_training.networks.hdrl import Hdrl, Weights
from dbsched_training.twin.env import TwinEnv
from dbsched_training.twin.run import run
from dbsched_training.twin.scenario import Scenario

SCENARIOS_A_JOB = 8
FORK_EVERY_TICKS = 15
HOPELESS_COST = 0.1
"""Past this cost a tick, a stretch is less and less explored: no policy cures overload."""
LEVER_ODDS = np.array([2, 2, 1, 1])
"""By `Lever`."""


@dataclass(frozen=True)
class Job:
    """Holds all that its episodes depend on, so they are the same wherever it runs."""

    config: Config
    weights: Weights | None
    """None plays `rules`."""
    scenarios: Sequence[Scenario]
    exploration_seed: int | None
    """None explores nothing."""
    new_policy: Callable[[], hdrl.Hdrl] = hdrl.Hdrl


@dataclass
class Episode:
    """Rewards and costs are by tick."""

    decisions: dict[int, tuple[Observation, Choice]] = field(default_factory=dict)
    """Of the ticks that are learned from: where a push of exploration or a move begins."""
    rewards: list[float] = field(default_factory=list)
    slo_costs: list[float] = field(default_factory=list)
    violation_rate: float = 0.0
    forks: list["Fork"] = field(default_factory=list)


class Fork(NamedTuple):
    """A moment that was explored."""

    lever: Lever
    plain_rewards: list[float]
    """Of the stretch that followed when nothing was explored."""
    slo_cost: float
    """A tick, in that stretch."""
    replicas: list[Episode]


@dataclass
class _Game:
    """An episode under way."""

    env: TwinEnv
    observation: Observation
    episode: Episode = field(default_factory=Episode)

    def step(self, choice: Choice, hold_ticks: int) -> None:
        tick = len(self.episode.rewards)
        if tick % hold_ticks == 0 or self.observation.meta_due:
            self.episode.decisions[tick] = (self.observation, choice)
        self.observation, reward, _, _, info = self.env.step(choice.answer)
        self.episode.rewards.append(reward)
        self.episode.slo_costs.append(-float(info["reward"].slo_by_class.sum()))

    def fork(self) -> "_Game":
        """A new episode with this one's past, which will meet the same arrivals."""
        env, snapshot = copy.copy(self.env), self.env.simulator.snapshot
        unchanging = {id(each): each for each in (snapshot, *snapshot.pods, *snapshot.containers)}
        env.simulator = env.simulator.copy()
        env.controller, env.policy = copy.deepcopy((env.controller, env.policy), unchanging)
        return _Game(env, self.observation)


class _Moment(NamedTuple):
    whole: Episode
    tick: int
    game: _Game


def jobs(
    config: Config,
    weights: Weights | None,
    scenarios: Sequence[Scenario],
    exploration_seed: int | None,
) -> list[Job]:
    return [
        Job(
            config,
            weights,
            scenarios[first : first + SCENARIOS_A_JOB],
            None if exploration_seed is None else exploration_seed + first,
        )
        for first in range(0, len(scenarios), SCENARIOS_A_JOB)
    ]


def play(job: Job) -> list[Episode]:
    if job.weights is None:
        rates = (run(scenario, "rules").weighted_violation_rate for scenario in job.scenarios)
        return [Episode(violation_rate=rate) for rate in rates]
    with torch.random.fork_rng(devices=[]):
        networks = Hdrl(job.config).eval()
    networks.load(job.weights)
    envs = [TwinEnv((), job.config.reward, job.new_policy) for _ in job.scenarios]
    games = [
        _Game(env, env.reset(options={"scenario": scenario})[0])
        for env, scenario in zip(envs, job.scenarios, strict=True)
    ]
    moments = []
    while running := [game for game in games if not game.env.simulator.finished]:
        if job.exploration_seed is not None:
            moments += [
                _Moment(game.episode, len(game.episode.rewards), game.fork())
                for game in running
                if not game.episode.rewards or _ticks_left(game) >= job.config.fork_ticks - 1
            ]
        _advance(networks, running, FORK_EVERY_TICKS, job.config.hold_ticks, None)
    for game in games:
        game.episode.violation_rate = game.env.outcomes().weighted_violation_rate
    if job.exploration_seed is not None:
        _explore(networks, moments, job, job.exploration_seed)
    return [game.episode for game in games]


def _ticks_left(game: _Game) -> int:
    return game.env.simulator.scenario.duration_s - game.env.simulator.time_s


def _advance(
    networks: Hdrl,
    games: Sequence[_Game],
    ticks: int,
    hold_ticks: int,
    exploration: Exploration | None,
) -> None:
    for _ in range(ticks):
        if running := [index for index, game in enumerate(games) if _ticks_left(game)]:
            observations = [games[index].observation for index in running]
            choices = choose(networks, observations, running, exploration)
            for index, choice in zip(running, choices, strict=True):
                games[index].step(choice, hold_ticks)


def _explore(networks: Hdrl, moments: Sequence[_Moment], job: Job, seed: int) -> None:
    """Calm moments are drawn too, though less often: a model must learn to do no harm there."""
    config = job.config
    costs = np.array([np.mean(e.slo_costs[at : at + config.fork_ticks]) for e, at, _ in moments])
    odds = config.calm_odds + costs / (1 + (costs / HOPELESS_COST) ** 2)
    count = min(math.ceil(config.forks * len(job.scenarios)), len(moments))
    random, games, explored = np.random.default_rng(seed), [], []
    for index in random.choice(len(odds), count, False, odds / odds.sum()):
        whole, at, game = moments[index]
        usable = levers(game.observation)
        lever = Lever(random.choice(np.repeat(usable, LEVER_ODDS[usable])))
        replicas = [game.fork() for _ in range(config.replicas)]
        plain = whole.rewards[at : at + config.fork_ticks]
        whole.forks.append(Fork(lever, plain, costs[index], [each.episode for each in replicas]))
        games += replicas
        explored += [lever] * len(replicas)
    exploration = Exploration(explored, config.hold_ticks, seed)
    _advance(networks, games, config.pushed_ticks, config.hold_ticks, exploration)
    _advance(networks, games, config.fork_ticks - config.pushed_ticks, config.hold_ticks, None)
