"""From an observation to what the controllers decide on (eq. 11-21)."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from dbsched_api.classes import CLASSES
from dbsched_control.model.observation import (
    CLASS_FEATURES,
    EDGE_FEATURES,
    GROUP_FEATURES,
    NODE_FEATURES,
    STATE_FEATURES,
)
from dbsched_training.batch import Batch
from dbsched_training.networks.attention import AttentionLayer
from dbsched_training.networks.pooling import Pooling
from dbsched_training.networks.segments import segment_mean
from dbsched_training.networks.standardise import Standardise
from dbsched_training.networks.structure import StructureLearner

RANKS = len(CLASSES)


class Encoding(NamedTuple):
    """Each of the first three is twice as wide as a node's embedding."""

    whole: Tensor
    """For each observation: [s_h; z_global; z_c for each class], mixed (eq. 19)."""
    groups: Tensor
    """For each group: its features, its nodes' embeddings, its class's z_c and `whole` (eq. 20)."""
    nodes: Tensor
    """For each node: its embedding and its group's."""
    structure_logits: Tensor


class Encoder(nn.Module):
    """Equivariant: reordering nodes or groups reorders their rows and changes nothing else."""

    def __init__(self, width: int, layers: int, noise: float) -> None:
        super().__init__()
        state, group, node = len(STATE_FEATURES), len(GROUP_FEATURES), len(NODE_FEATURES)
        pooled = width // 2
        self.scale_state = Standardise(state, noise)
        self.scale_groups = Standardise(group, noise)
        self.scale_nodes = Standardise(node, noise)
        self.structure = StructureLearner(node, width)
        self.embed = nn.Linear(node + group, width)
        self.layers = nn.ModuleList(
            AttentionLayer(width, len(EDGE_FEATURES)) for _ in range(layers)
        )
        self.pool_all = Pooling(width, pooled)
        self.pool_class = Pooling(width, pooled)
        self.mix_whole = nn.Linear(state + (1 + RANKS) * pooled, 2 * width)
        self.mix_group = nn.Linear(2 * group + len(CLASS_FEATURES) + pooled + 3 * width, 2 * width)
        self.mix_node = nn.Linear(node + 3 * width, 2 * width)

    def fit_scales(self, batch: Batch) -> None:
        self.scale_state.fit(batch.state)
        self.scale_groups.fit(batch.groups)
        self.scale_nodes.fit(batch.nodes)

    def forward(self, batch: Batch) -> Encoding:
        state, groups = self.scale_state(batch.state), self.scale_groups(batch.groups)
        nodes = self.scale_nodes(batch.nodes)

        logits = self.structure(nodes, batch.candidates)
        graph = with_learned_edges(batch, logits)
        own_group = groups.index_select(0, batch.node_group)
        embeddings = self.embed(torch.cat([nodes, own_group], 1)).relu()
        for layer in self.layers:
            embeddings = layer(embeddings, *graph)

        classes = batch.size * RANKS
        z_all = self.pool_all(embeddings, batch.node_graph, batch.size)
        z_class = self.pool_class(embeddings, batch.node_graph * RANKS + batch.node_rank, classes)
        parts = [state, z_all, z_class.view(batch.size, -1)]
        whole = self.mix_whole(torch.cat(parts, 1)).relu()

        group_class = batch.group_graph * RANKS + batch.group_rank
        class_state = state[:, : RANKS * len(CLASS_FEATURES)].reshape(classes, -1)
        peers = segment_mean(groups, group_class, classes)
        parts = [
            groups,
            segment_mean(embeddings, batch.node_group, groups.shape[0]),
            torch.cat([class_state, peers, z_class], 1).index_select(0, group_class),
            whole.index_select(0, batch.group_graph),
        ]
        by_group = self.mix_group(torch.cat(parts, 1)).relu()
        parts = [nodes, embeddings, by_group.index_select(0, batch.node_group)]
        return Encoding(whole, by_group, self.mix_node(torch.cat(parts, 1)).relu(), logits)


def with_learned_edges(batch: Batch, logits: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Observed edges and then candidates: their ends, their features, and each one's log A_ij."""
    featureless = batch.edges.new_zeros((logits.shape[0], len(EDGE_FEATURES)))
    certain = batch.edges.new_zeros(batch.edges.shape[0])
    return (
        torch.cat([batch.edge_index, batch.candidates], 1),
        torch.cat([batch.edges, featureless]),
        torch.cat([certain, -functional.softplus(-logits)]),
    )
