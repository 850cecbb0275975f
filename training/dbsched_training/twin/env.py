"""The twin behind the Gymnasium API, with the agent's own controller inside."""

from collections.abc import Callable, Sequence
from typing import Any

import gymnasium
import numpy as np

from dbsched_control.controller import Controller
from dbsched_control.model.answer import GROUP_ACTIONS, MOVES, Answer
from dbsched_control.model.observation import Observation
from dbsched_control.plan import Decision
from dbsched_control.policies.hdrl import Hdrl
from dbsched_control.signals import Signals
from dbsched_training.twin.families import Family
from dbsched_training.twin.outcomes import Outcomes
from dbsched_training.twin.reward import RewardWeights, reward
from dbsched_training.twin.simulator import Simulator

_FEATURE_RANGE = 4


class Observations(gymnasium.Space[Observation]):
    """Graphs and groups vary in size from tick to tick. Only the features' range is fixed."""

    def contains(self, x: Any) -> bool:
        return isinstance(x, Observation) and all(
            (np.abs(features) <= _FEATURE_RANGE).all()
            for features in (x.state, x.groups, x.nodes, x.edges)
        )


class Answers(gymnasium.Space[Answer | None]):
    """The answers to the latest observation."""

    def __init__(self) -> None:
        super().__init__()
        self.shapes: tuple[tuple[int, ...], ...] = ()
        """Of `groups` and `priority`."""

    def sample(self, mask: Any = None, probability: Any = None) -> Answer:
        """`mask` may be an observation's `move_mask`."""
        random, moves = self.np_random, len(MOVES) if mask is None else np.flatnonzero(mask)
        groups, priority = (random.uniform(-1, 1, each).astype(np.float32) for each in self.shapes)
        return Answer(int(random.choice(moves)), groups, priority)

    def contains(self, x: Any) -> bool:
        if not isinstance(x, Answer):
            return x is None
        return 0 <= x.move < len(MOVES) and all(
            array.shape == shape and (np.abs(array) <= 1).all()
            for array, shape in zip((x.groups, x.priority), self.shapes, strict=True)
        )


class TwinEnv(gymnasium.Env[Observation, Answer | None]):
    """An episode is one scenario, and a step is one control tick. The action None is `rules`.

    `reset` draws from one of the families, unless `options` holds a "scenario". The `info` of a
    step holds the "reward" in its parts and the "decision" that the guard let through. Episodes
    are truncated, never terminated.
    """

    action_space: Answers
    simulator: Simulator
    controller: Controller
    policy: Hdrl
    _signals: Signals

    def __init__(
        self,
        families: Sequence[Family],
        weights: RewardWeights | None = None,
        new_policy: Callable[[], Hdrl] = Hdrl,
    ) -> None:
        self.observation_space = Observations()
        self.action_space = Answers()
        self._families = families
        self._weights = weights or RewardWeights()
        self._new_policy = new_policy
        self._decision: Decision | None = None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        if options and "scenario" in options:
            scenario = options["scenario"]
        else:
            family = self._families[int(self.np_random.integers(len(self._families)))]
            scenario = family.draw(int(self.np_random.integers(2**63)))
        self.simulator = Simulator(scenario)
        self.controller, self.policy = Controller(), self._new_policy()
        self._decision = None
        self.simulator.tick()
        return self._observe(), {"scenario": scenario}

    def step(self, action: Answer | None) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        decision = self.controller.decide(self._signals, self.policy.apply(self._signals, action))
        self.simulator.apply(decision.plan)
        tally = self.simulator.tick(self.controller.react)
        earned = reward(tally, decision, self._decision, self._weights)
        self._decision = decision
        info = {"reward": earned, "decision": decision}
        return self._observe(), earned.total, False, self.simulator.finished, info

    def outcomes(self) -> Outcomes:
        """What has truly happened in this episode so far."""
        return self.simulator.outcomes()

    def _observe(self) -> Observation:
        self._signals = self.controller.sense(self.simulator.snapshot)
        observation = self.policy.observe(self._signals)
        groups, nodes = len(observation.groups), len(observation.nodes)
        self.action_space.shapes = (groups, len(GROUP_ACTIONS)), (nodes,)
        return observation
