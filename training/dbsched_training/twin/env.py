"""The twin behind the Gymnasium API, with the agent's own controller inside."""

from collections.abc import Callable, Sequence
from typing import Any

import gymnasium

from dbsched_control.controller import Controller
from dbsched_control.observation import Correction, Observation
from dbsched_control.plan import Decision
from dbsched_training.twin.families import Family
from dbsched_training.twin.outcomes import Outcomes
from dbsched_training.twin.reward import RewardWeights, reward
from dbsched_training.twin.simulator import Simulator


class _Instances(gymnasium.Space[Any]):
    """Graphs and groups vary in size from tick to tick, so only their type is fixed."""

    def __init__(self, *types: type) -> None:
        super().__init__()
        self._types = types

    def contains(self, x: Any) -> bool:
        return isinstance(x, self._types)


class TwinEnv(gymnasium.Env[Observation, Correction | None]):
    """An episode is one scenario, and a step is one control tick. The action None is `rules`.

    `reset` draws from one of the families, unless `options` holds a "scenario". The `info` of a
    step holds the "reward" in its parts and the "decision" that the guard let through. Episodes
    are truncated, never terminated.
    """

    simulator: Simulator
    controller: Controller

    def __init__(
        self,
        families: Sequence[Family],
        weights: RewardWeights,
        new_controller: Callable[[], Controller] = Controller,
    ) -> None:
        self.observation_space = _Instances(Observation)
        self.action_space = _Instances(Correction, type(None))
        self._families = families
        self._weights = weights
        self._new_controller = new_controller
        self._decision: Decision | None = None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        if options and "scenario" in options:
            scenario = options["scenario"]
        else:
            family = self._families[self.np_random.integers(len(self._families))]
            scenario = family.draw(int(self.np_random.integers(2**63)))
        self.simulator = Simulator(scenario)
        self.controller = self._new_controller()
        self._decision = None
        self.simulator.tick()
        return self._observe(), {"scenario": scenario}

    def step(
        self, action: Correction | None
    ) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        decision = self.controller.decide(action)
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
        self.controller.advance(self.simulator.snapshot)
        return self.controller.observe()
