"""How a model does beside `rules` on scenarios that it does not learn from."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dbsched_training.collect import jobs
from dbsched_training.collectors import Collect
from dbsched_training.config import Config
from dbsched_training.networks.hdrl import Hdrl
from dbsched_training.twin.families import Family

HARM_PENALTY = 1.0
"""What a family loses counts this much more than what another gains."""
_FEW_VIOLATIONS = 0.001


@dataclass(frozen=True)
class Scores:
    score: float
    """The weighted violation rate over that of `rules`, as a geometric mean over the families,
    with harm penalised. Lower is better."""
    scores: dict[str, float]
    """For the manifest."""


class Validation:
    """The same scenarios every time, so that two results differ by the model alone."""

    def __init__(self, families: Sequence[Family], config: Config, collect: Collect) -> None:
        self._collect = collect
        self._names, self._config = [family.name for family in families], config
        seeds = range(config.validation_seeds)
        self._scenarios = [family.draw(seed) for family in families for seed in seeds]
        played = collect(jobs(config, None, self._scenarios, None))
        self._rules = self._by_family([each.violation_rate for each in played])

    def judge(self, networks: Hdrl) -> Scores:
        episodes = self._collect(jobs(self._config, networks.weights(), self._scenarios, None))
        model, rules = self._by_family([each.violation_rate for each in episodes]), self._rules
        changes = np.log((model + _FEW_VIOLATIONS) / (rules + _FEW_VIOLATIONS))
        score = np.exp((changes + HARM_PENALTY * changes.clip(0)).mean())

        scores = {"model": model.mean(), "rules": rules.mean()}
        for name, ours, theirs in zip(self._names, model, rules, strict=True):
            scores |= {f"{name}/model": ours, f"{name}/rules": theirs}
        return Scores(float(score), {name: float(x) for name, x in scores.items()})

    def _by_family(self, rates: Sequence[float]) -> np.typing.NDArray[np.float64]:
        means: np.typing.NDArray[np.float64] = np.reshape(rates, (len(self._names), -1)).mean(1)
        return means
