"""The deciding part of the networks as an ONNX graph, for one observation of any size."""

import logging
import warnings

import torch
from torch import Tensor, nn

from dbsched_control.model.answer import MOVES
from dbsched_control.model.onnx import INPUTS, OUTPUTS, blank_observation
from dbsched_training.batch import Batch
from dbsched_training.networks.hdrl import Hdrl


class Deployed(nn.Module):
    """From `INPUTS` to `OUTPUTS`, without exploration."""

    def __init__(self, networks: Hdrl) -> None:
        super().__init__()
        self.networks = networks

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        given = dict(zip(INPUTS, inputs, strict=True))
        state = given.pop("state")[None]
        batch = Batch(
            state=state,
            move_mask=torch.ones((1, len(MOVES)), dtype=torch.bool),
            group_graph=torch.zeros_like(given["group_rank"]),
            node_graph=torch.zeros_like(given["node_rank"]),
            **given,
        )
        networks = self.networks
        encoding = networks.encoder(batch)
        groups, nodes = networks.subs.best(batch, encoding)
        scores = networks.meta.scores(encoding.whole)
        doubt = networks.novelty(networks.encoder.scale_state(state))
        return scores[0], groups, nodes[:, 0], doubt[0]


def to_onnx(networks: Hdrl) -> bytes:
    example = blank_observation(groups=3, nodes=5)
    inputs = tuple(torch.tensor(getattr(example, name)) for name in INPUTS)
    free = torch.export.Dim.DYNAMIC
    axes = {"state": None, "edge_index": {1: free}, "candidates": {1: free}}
    # The exporter tells of every optional library that it misses, and of its own deprecations.
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            Deployed(networks).eval(),
            inputs,
            input_names=INPUTS,
            output_names=OUTPUTS,
            dynamic_shapes=(tuple(axes.get(name, {0: free}) for name in INPUTS),),
            opset_version=18,
            verbose=False,
        )
    assert program is not None
    graph = program.model.graph
    # Stack traces would put this machine's paths in the bundle, and double its size.
    for part in (graph, *graph, *graph.inputs, *graph.outputs, *graph.initializers.values()):
        part.metadata_props.clear()
    for node in graph:
        for value in node.outputs:
            value.metadata_props.clear()
    serialised: bytes = program.model_proto.SerializeToString()
    return serialised
