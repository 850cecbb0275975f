"""The twin behind the Gymnasium API, with the agent's own controller inside."""

from collections.abc import Callable, Sequence
from typing import Any

import gymnasium
import numpy as np

from dbsched_control.controller import Controller
from dbsched_control.model.observation import MOVES, Correction, Observation
from dbsched_control.model.observer import Observer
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


class Corrections(gymnasium.Space[Correction | None]):
    """The answers to the latest observation."""

    def __init__(self) -> None:
        super().__init__()
        self.sizes = (0, 0, 0)
        """Of `share`, `cap` and `priority`."""

    def sample(self, mask: Any = None, probability: Any = None) -> Correction:
        """`mask` may be an observation's `move_mask`."""
        moves = len(MOVES) if mask is None else np.flatnonzero(mask)
        arrays = [self.np_random.uniform(-1, 1, size).astype(np.float32) for size in self.sizes]
        share, cap, priority = arrays
        return Correction(int(self.np_random.choice(moves)), share, cap, priority)

    def contains(self, x: Any) -> bool:
        if not isinstance(x, Correction):
            return x is None
        return 0 <= x.move < len(MOVES) and all(
            array.shape == (size,) and (np.abs(array) <= 1).all()
            for array, size in zip((x.share, x.cap, x.priority), self.sizes, strict=True)
        )


class TwinEnv(gymnasium.Env[Observation, Correction | None]):
    """An episode is one scenario, and a step is one control tick. The action None is `rules`.

    `reset` draws from one of the families, unless `options` holds a "scenario". The `info` of a
    step holds the "reward" in its parts and the "decision" that the guard let through. Episodes
    are truncated, never terminated.
    """

    action_space: Corrections
    simulator: Simulator
    controller: Controller
    policy: Hdrl
    _signals: Signals

    def __init__(
        self,
        families: Sequence[Family],
        weights: RewardWeights | None = None,
        new_observer: Callable[[], Observer] = Observer,
    ) -> None:
        self.observation_space = Observations()
        self.action_space = Corrections()
        self._families = families
        self._weights = weights or RewardWeights()
        self._new_observer = new_observer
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
        self.controller, self.policy = Controller(), Hdrl(observer=self._new_observer())
        self._decision = None
        self.simulator.tick()
        return self._observe(), {"scenario": scenario}

    def step(
        self, action: Correction | None
    ) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        decision = self.controller.decide(self._signals, self.policy.correct(self._signals, action))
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
        groups = len(observation.groups)
        self.action_space.sizes = (groups, groups, len(observation.nodes))
        return observation
