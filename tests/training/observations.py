"""Observations of any size with random features."""

from dataclasses import replace

import numpy as np

from dbsched_api.classes import CLASSES
from dbsched_control.model.graph import CANDIDATE_VERTICES, NEIGHBOURS
from dbsched_control.model.observation import EDGE_FEATURES
from dbsched_control.model.onnx import blank_observation


def random_observation(random, groups, nodes, neighbours=NEIGHBOURS):
    def features(*shape):
        return random.uniform(-1, 1, shape).astype(np.float32)

    blank = blank_observation(groups, nodes)
    group_rank = random.integers(len(CLASSES), size=groups)
    node_group = random.integers(max(groups, 1), size=nodes)
    targets = np.arange(nodes).repeat(neighbours)
    others = np.stack([random.integers(max(nodes, 1), size=len(targets)), targets])
    edge_index = np.concatenate([blank.edge_index, others], 1)
    pairs = np.array(np.triu_indices(min(nodes, CANDIDATE_VERTICES), 1))
    return replace(
        blank,
        state=features(*blank.state.shape),
        groups=features(*blank.groups.shape),
        group_rank=group_rank,
        nodes=features(*blank.nodes.shape),
        node_rank=group_rank[node_group],
        node_group=node_group,
        edge_index=edge_index,
        edges=features(edge_index.shape[1], len(EDGE_FEATURES)),
        candidates=np.concatenate([pairs, pairs[::-1]], 1),
    )
