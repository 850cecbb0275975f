from dataclasses import replace

import numpy as np
import pytest

from dbsched_api import bundle
from tests.training.observations import random_observation
from tests.training.parity import assert_parity

pytestmark = pytest.mark.slow


@pytest.fixture
def networks():
    """With outputs of order one: a new model's are so near zero that any two would agree."""
    import torch

    from dbsched_training.config import Config
    from dbsched_training.networks.hdrl import Hdrl

    torch.manual_seed(0)
    networks = Hdrl(Config()).eval()
    for parameter in (*networks.subs.parameters(), *networks.meta.parameters()):
        torch.nn.init.normal_(parameter, std=0.3)
    return networks


def answers(networks, observations):
    """The move scores, the groups' actions and the nodes'."""
    from dbsched_training.batch import Batch

    encoding = networks.encoder(batch := Batch.of(observations))
    outputs = (networks.meta.scores(encoding.whole), *networks.subs.best(batch, encoding))
    return [output.detach().numpy() for output in outputs]


def test_reordering_nodes_and_groups_reorders_the_answers_and_nothing_else(networks):
    random = np.random.default_rng(0)
    first = random_observation(random, groups=7, nodes=30)
    groups, nodes, edges = (random.permutation(n) for n in (7, 30, len(first.edges)))
    second = replace(
        first,
        groups=first.groups[groups],
        group_rank=first.group_rank[groups],
        nodes=first.nodes[nodes],
        node_rank=first.node_rank[nodes],
        node_group=groups.argsort()[first.node_group[nodes]],
        edge_index=nodes.argsort()[first.edge_index[:, edges]],
        edges=first.edges[edges],
        candidates=nodes.argsort()[first.candidates],
    )
    scores, on_groups, on_nodes = answers(networks, [first])

    assert on_nodes.std() > 0.1
    expected = (scores, on_groups[groups], on_nodes[nodes])
    for ours, theirs in zip(answers(networks, [second]), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5, rtol=1e-4)


def test_observations_in_a_batch_do_not_affect_each_other(networks):
    random = np.random.default_rng(0)
    observations = [random_observation(random, *size) for size in [(3, 9), (0, 0), (5, 4), (1, 1)]]
    alone = zip(*(answers(networks, [each]) for each in observations), strict=True)
    for together, parts in zip(answers(networks, observations), alone, strict=True):
        np.testing.assert_allclose(together, np.concatenate(parts), atol=1e-5, rtol=1e-4)


def test_a_message_travels_along_an_edge_and_not_against_it(networks):
    import torch

    layer, edges = networks.encoder.layers[0], torch.tensor([[0], [1]])
    nodes = torch.rand(2, 32, requires_grad=True)
    updated = layer(nodes, edges, torch.zeros(1, 4), torch.zeros(1))
    on_sender, on_receiver = (
        torch.autograd.grad(updated[node].sum(), nodes, retain_graph=True)[0] for node in (0, 1)
    )
    assert on_receiver[0].any()
    assert not on_sender[1].any()


def test_the_structure_penalty_is_for_edges_and_for_one_way_edges():
    import torch

    from dbsched_training.networks.structure import structure_loss

    none, both, one_way = ([-20.0, -20.0], [20.0, 20.0], [20.0, -20.0])
    losses = [structure_loss(torch.tensor(logits)).item() for logits in ([], none, both, one_way)]
    assert losses == pytest.approx([0, 0, 0.01, 0.105], abs=1e-6)


def test_the_shipped_onnx_graph_matches_torch_from_the_empty_graph_to_the_largest():
    """`test_train` checks the same of a fresh export."""
    assert_parity(bundle.unpack(bundle.builtin()))
