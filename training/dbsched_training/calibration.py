"""Teaches a trained model where its experience ends."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from dbsched_training.collect import jobs
from dbsched_training.collectors import Collect
from dbsched_training.networks.hdrl import Hdrl
from dbsched_training.trainer import RunSpec
from dbsched_training.twin.families import Family

_ORDINARY = 0.99


@torch.no_grad()
def calibrate(networks: Hdrl, spec: RunSpec, collect: Collect) -> float:
    """Fit `networks.novelty` on the training families, and give its threshold from validation's."""
    config = spec.config

    def states(families: Sequence[Family]) -> Tensor:
        seeds = range(config.validation_seeds)
        scenarios = [family.draw(seed) for family in families for seed in seeds]
        episodes = collect(jobs(config, networks.weights(), scenarios, None))
        seen = np.stack([each.state for whole in episodes for each, _ in whole.decisions.values()])
        scaled: Tensor = networks.eval().encoder.scale_state(torch.tensor(seen))
        return scaled

    networks.novelty.fit(states(spec.training))
    ordinary: float = networks.novelty(states(spec.validation)).quantile(_ORDINARY).item()
    return config.uncertainty_margin * ordinary
