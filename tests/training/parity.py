"""Whether a bundle's ONNX graph answers as its weights do in torch."""

import numpy as np

from dbsched_api.bundle import WEIGHTS
from dbsched_control.model.graph import MAX_VERTICES
from dbsched_control.model.onnx import OnnxModel
from tests.training.observations import random_observation

SIZES = [(0, 0), (1, 0), (1, 1), (2, 2), (7, 30), (400, MAX_VERTICES)]


def assert_parity(source):
    from dbsched_training.batch import Batch
    from dbsched_training.config import Config
    from dbsched_training.networks.hdrl import Hdrl, weights_from_bytes

    networks = Hdrl(Config(**source.manifest.configuration)).eval().requires_grad_(False)
    networks.load(weights_from_bytes(source.members[WEIGHTS]))
    exported, random = OnnxModel(source), np.random.default_rng(0)
    for size in SIZES:
        observation = random_observation(random, *size)
        encoding = networks.encoder(batch := Batch.of([observation]))
        groups, nodes = networks.subs.best(batch, encoding)
        doubt = networks.novelty(networks.encoder.scale_state(batch.state))
        scores = networks.meta.scores(encoding.whole)
        expected = (scores[0], groups, nodes[:, 0], doubt[0])
        for ours, theirs in zip(exported.outputs(observation), expected, strict=True):
            np.testing.assert_allclose(ours, theirs.numpy(), atol=1e-4, rtol=1e-4, strict=True)
