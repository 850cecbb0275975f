"""One round of message passing with attention (eq. 11-15)."""

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch_geometric.nn import MessagePassing
from torch_geometric.utils import softmax

from dbsched_training.networks.segments import segment_sum


class AttentionLayer(MessagePassing):  # type: ignore[misc]
    """
    m_ij = ReLU(W_m [h_i; h_j; e_ij] + b_m)
    alpha_ij = softmax over j of (LeakyReLU(a . [W_a h_i; W_a h_j]) + log A_ij)
    h_i' = ReLU(h_i + W_h [h_i; sum over j of alpha_ij m_ij])

    A_ij is the probability that the edge exists: 1 if it was observed, else what the structure
    learner says. W_m and `a` are split by argument, so that each node is multiplied once and not
    once for each of its edges.
    """

    def __init__(self, width: int, edge_width: int) -> None:
        super().__init__(aggr=None, node_dim=0)
        self.receiver = nn.Linear(width, width)
        self.sender = nn.Linear(width, width, bias=False)
        self.edge = nn.Linear(edge_width, width, bias=False)
        self.score = nn.Sequential(
            nn.Linear(width, width // 2, bias=False), nn.Linear(width // 2, 2, bias=False)
        )
        self.combine = nn.Linear(2 * width, width)

    def forward(
        self, nodes: Tensor, edges: Tensor, edge_features: Tensor, log_adjacency: Tensor
    ) -> Tensor:
        messages = self.propagate(
            edges,
            x=(self.sender(nodes), self.receiver(nodes)),
            edge_features=edge_features,
            alpha=self.attention(nodes, edges, log_adjacency),
        )
        return functional.relu(nodes + self.combine(torch.cat([nodes, messages], 1)))

    def attention(self, nodes: Tensor, edges: Tensor, log_adjacency: Tensor) -> Tensor:
        """Each edge's weight. Those that point at one node add up to 1."""
        as_receiver, as_sender = self.score(nodes).unbind(1)
        scores = as_receiver.index_select(0, edges[1]) + as_sender.index_select(0, edges[0])
        scores = functional.leaky_relu(scores, 0.2) + log_adjacency
        alpha: Tensor = softmax(scores, edges[1], num_nodes=nodes.shape[0])
        return alpha

    def message(self, x_i: Tensor, x_j: Tensor, edge_features: Tensor, alpha: Tensor) -> Tensor:
        return alpha[:, None] * functional.relu(x_i + x_j + self.edge(edge_features))

    def aggregate(self, inputs: Tensor, index: Tensor, dim_size: int) -> Tensor:
        return segment_sum(inputs, index, dim_size)
