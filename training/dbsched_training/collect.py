"""Collectors play episodes in the twin, in step, so that the networks answer them as one batch."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import torch

from dbsched_control.observation import Observation
from dbsched_training.acting import Choice, Exploration, choose
from dbsched_training.config import Config
from dbsched_training.networks.hdrl import Hdrl, Weights
from dbsched_training.twin.env import TwinEnv
from dbsched_training.twin.scenario import Scenario

EPISODES_A_JOB = 32


@dataclass(frozen=True)
class Job:
    """Holds all that its episodes depend on, so they are the same wherever it runs."""

    config: Config
    weights: Weights
    scenarios: Sequence[Scenario]
    exploration_seed: int | None
    """None plays as an agent would."""


@dataclass
class Episode:
    """Lists are by tick."""

    observations: list[Observation] = field(default_factory=list)
    choices: list[Choice] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)
    violated: list[bool] = field(default_factory=list)
    violation_rate: float = 0.0


Collect = Callable[[Sequence[Job]], list[Episode]]


def jobs(
    config: Config, weights: Weights, scenarios: Sequence[Scenario], exploration_seed: int | None
) -> list[Job]:
    return [
        Job(
            config,
            weights,
            scenarios[first : first + EPISODES_A_JOB],
            None if exploration_seed is None else exploration_seed + first,
        )
        for first in range(0, len(scenarios), EPISODES_A_JOB)
    ]


def play(job: Job) -> list[Episode]:
    with torch.random.fork_rng(devices=[]):
        networks = Hdrl(job.config).eval()
    networks.load(job.weights)
    exploration = None
    if job.exploration_seed is not None:
        exploration = Exploration(len(job.scenarios), job.config.hold_ticks, job.exploration_seed)

    envs = [TwinEnv((), job.config.reward) for _ in job.scenarios]
    episodes = [Episode() for _ in envs]
    running = {
        index: envs[index].reset(options={"scenario": scenario})[0]
        for index, scenario in enumerate(job.scenarios)
    }
    while running:
        choices = choose(networks, list(running.values()), list(running), exploration)
        for index, choice in zip(list(running), choices, strict=True):
            env, episode = envs[index], episodes[index]
            episode.observations.append(running[index])
            episode.choices.append(choice)
            running[index], reward, _, finished, info = env.step(choice.correction)
            episode.rewards.append(reward)
            episode.violated.append(bool(info["reward"].slo_by_class.any()))
            if finished:
                episode.violation_rate = env.outcomes().weighted_violation_rate
                del running[index]
    return episodes


def collect_here(work: Sequence[Job]) -> list[Episode]:
    return [episode for job in work for episode in play(job)]


@contextmanager
def collectors(ray_address: str | None) -> Iterator[Collect]:
    """Collect in this process, or on the Ray cluster at this address ("local" starts one)."""
    if ray_address is None:
        yield collect_here
        return
    import ray

    with ray.init(ray_address):
        remote = ray.remote(play).remote
        yield lambda work: [each for done in ray.get(list(map(remote, work))) for each in done]
