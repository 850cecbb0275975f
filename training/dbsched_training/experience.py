"""Episodes as what each learner learns from.

Most of a tick's reward is the load's doing and not the policy's. Replicas of one moment meet the
same load, so each is rewarded with how much better it did than the episode that it came from.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from dbsched_control.model.answer import Answer
from dbsched_control.model.observation import Observation
from dbsched_training.collect import Episode, Fork
from dbsched_training.config import Config

Rewards = NDArray[np.float64]


@dataclass(frozen=True, slots=True)
class Transition:
    """For the sub-controllers. Those of one episode are stored in order, a hold apart."""

    observation: Observation
    answer: Answer
    reward: float
    """Discounted, up to the transition `ahead`."""
    ahead: int
    """How many places on the critic takes over; 0 if the episode ends first."""
    has_next: bool
    violated: bool
    task: int
    """Its family."""
    pushed: bool = True
    """If not, it is kept only as the state that the push before it led to."""


@dataclass(frozen=True, slots=True)
class MetaStep:
    """For the meta-controller: one choice of a move."""

    observation: Observation
    move: int
    log_probability: float
    advantage: float
    value_target: float


def relative_rewards(fork: Fork, config: Config) -> Rewards:
    """[replicas, ticks], scaled so that a discounted sum of them is a mean.

    A costly moment was more likely to be explored, so it counts for less.
    """
    gains = np.array([episode.rewards for episode in fork.replicas]) - fork.plain_rewards
    relative: Rewards = gains * (1 - config.discount) / (config.reward_floor + fork.slo_cost)
    return relative


def transitions(
    episode: Episode, rewards: Rewards, task: int, config: Config
) -> Iterator[Transition]:
    """One for each push of exploration. Later in a push, the state would give the action away."""
    hold, ticks = config.hold_ticks, len(rewards)
    horizon = hold * config.horizon_holds
    for tick in range(0, ticks, hold):
        observation, choice = episode.decisions[tick]
        yield Transition(
            observation,
            choice.answer,
            _discounted(rewards[tick : tick + horizon], config.discount),
            ahead=config.horizon_holds if tick + horizon < ticks else 0,
            has_next=tick + hold < ticks,
            violated=any(episode.slo_costs[tick : tick + hold]),
            task=task,
            pushed=tick < config.pushed_ticks,
        )


def meta_steps(episode: Episode, rewards: Rewards, config: Config) -> list[MetaStep]:
    """Generalised advantage estimation, over steps that begin with each push's first move."""
    due = [tick for tick, (observation, _) in episode.decisions.items() if observation.meta_due]
    pushed = (tick for tick in reversed(due) if tick < config.pushed_ticks)
    firsts = {tick // config.hold_ticks: tick for tick in pushed}
    steps, end, next_value, advantage = [], len(rewards), 0.0, 0.0
    for tick in firsts.values():
        observation, (answer, log_probability, value) = episode.decisions[tick]
        discount = config.discount ** (end - tick)
        error = _discounted(rewards[tick:end], config.discount) + discount * next_value - value
        advantage = error + discount * config.gae_lambda * advantage
        steps.append(
            MetaStep(observation, answer.move, log_probability, advantage, advantage + value)
        )
        end, next_value = tick, value
    return steps[::-1]


def _discounted(rewards: Rewards, discount: float) -> float:
    return float(rewards @ discount ** np.arange(len(rewards)))
