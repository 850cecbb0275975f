"""Fine-tune a model on scenarios fitted to a cluster's own traces, and see whether it paid."""

import base64
from collections.abc import Sequence
from typing import Any, NamedTuple
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from dbsched_api import bundle
from dbsched_api.bundle import Bundle, BundleError
from dbsched_control.model.observation import Model
from dbsched_control.model.onnx import FEATURES
from dbsched_training.config import Config
from dbsched_training.networks.hdrl import Hdrl, weights_from_bytes
from dbsched_training.trainer import RunSpec
from dbsched_training.twin.families import Family, families
from dbsched_training.twin.run import run

FIRST_FRESH_SEED = 1_000_000
"""Above every validation seed."""
CONFIG_MAP_KEY = "model.bundle"


class Comparison(NamedTuple):
    """Weighted violation rates in the twin."""

    rules: float
    old: float
    new: float
    over_old: tuple[float, float]
    """The 95% interval of new minus old."""
    over_rules: tuple[float, float]

    @property
    def objection(self) -> str | None:
        """Why the new model is not worth a rollout."""
        if self.rules < self.new:
            return "rules scores better than the new model"
        if self.old < self.new:
            return "the old model scores better than the new one"
        return "rules scores as well as the new model" if self.rules == self.new else None


def fine_tuning(parent: Bundle, fitted: Sequence[Family], config: Config, seed: int) -> RunSpec:
    """Every other scenario is a shipped one, so that the model forgets no more than it must."""
    parent.require_features(FEATURES)
    if bundle.WEIGHTS not in parent.members:
        raise BundleError(f"the bundle cannot be adapted: it has no {bundle.WEIGHTS}")
    trained_with = parent.manifest.configuration
    config = config.changed({name: trained_with.get(name) for name in ("width", "layers")})
    try:
        start = weights_from_bytes(parent.members[bundle.WEIGHTS])
        Hdrl(config).load(start)
    except (RuntimeError, ValueError, TypeError, EOFError, BadZipFile):
        raise BundleError("the bundle cannot be adapted: it has other networks") from None
    shipped = families("training")
    training = [
        pool[index % len(pool)]
        for index in range(max(len(fitted), len(shipped)))
        for pool in (fitted, shipped)
    ]
    return RunSpec(config, seed, training, [*fitted, *families("validation")], start)


def compare(old: Model, new: Model, fitted: Sequence[Family], scenarios: int) -> Comparison:
    """Play all three on the same scenarios, none of which was trained or validated on."""
    drawn = [fitted[n % len(fitted)].draw(FIRST_FRESH_SEED + n) for n in range(scenarios)]
    rules, before, after = (
        np.array([run(scenario, model or "rules").weighted_violation_rate for scenario in drawn])
        for model in (None, old, new)
    )
    intervals = _interval(after - before), _interval(after - rules)
    return Comparison(rules.mean(), before.mean(), after.mean(), *intervals)


def _interval(changes: NDArray[np.float64]) -> tuple[float, float]:
    reach = stats.t.ppf(0.975, len(changes) - 1) * stats.sem(changes)
    return changes.mean() - reach, changes.mean() + reach


def config_map(data: bytes, namespace: str) -> dict[str, Any]:
    """Named after its digest and immutable, so a rollback always finds the bundle that it had."""
    name = f"dbsched-model-{bundle.digest_of(data).removeprefix('sha256:')[:12]}"
    return {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": name, "namespace": namespace},
        "immutable": True,
        "binaryData": {CONFIG_MAP_KEY: base64.b64encode(data).decode()},
    }
