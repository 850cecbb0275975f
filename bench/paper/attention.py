"""Which kinds of edge the shipped model's attention picks out."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from bench.paper.detectors import shipped_networks
from dbsched_control.model.observation import Observation
from dbsched_training.batch import Batch
from dbsched_training.networks.attention import AttentionLayer

KINDS = ("Learned", "Own past", "Lock wait", "Parallel query", "Run queue", "Shared memory")


@torch.no_grad()
def attention_by_kind(observations: Sequence[Observation]) -> dict[str, list[float]]:
    """For each kind: its share of all attention, and its share if each edge had an equal part."""
    shares = np.zeros((2, len(KINDS)))

    def note(layer: AttentionLayer, inputs: tuple[Tensor, ...]) -> None:
        nodes, edges, features, log_adjacency = inputs
        _, contention, workflow, persistence = features.numpy().T
        sources, targets = edges.numpy()
        tests = [
            persistence == 0,
            sources == targets,
            contention == 1,
            workflow > 0,
            contention > 0,
        ]
        kind = np.select(tests, list(range(len(tests))), len(tests))
        weights = layer.attention(nodes, edges, log_adjacency).numpy()
        shares[0] += np.bincount(kind, weights, len(KINDS))
        shares[1] += np.bincount(kind, 1 / np.bincount(targets)[targets], len(KINDS))

    encoder = shipped_networks().encoder
    for layer in encoder.layers:
        layer.register_forward_pre_hook(note)
    encoder(Batch.of(observations))
    return dict(zip(KINDS, (shares / shares.sum(1, keepdims=True)).T.tolist(), strict=True))
