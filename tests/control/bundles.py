"""Bundles with chosen outputs, for tests of everything that runs a model. Needs no torch."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from dbsched_api import bundle
from dbsched_api.classes import CLASSES
from dbsched_control.model import FEATURES, INPUTS, OUTPUTS, blank_observation
from dbsched_control.observation import MOVES


def constant_bundle(
    *, move=0, share=0.0, cap=0.0, priority=0.0, uncertainty=0.0, features=FEATURES, seed=0
):
    """A bundle that always answers the same. Over an uncertainty of 1 it is uncertain.

    `move` is an index into MOVES, or a score for each move. Each of `share`, `cap` and `priority`
    is a number (NaN too), or one for each class. Another `seed` gives another digest.
    """
    scores = np.eye(len(MOVES))[move] if isinstance(move, int) else move
    manifest = bundle.Manifest(features=features, uncertainty_threshold=1.0, seed=seed)
    policy = constant_policy(scores, share, cap, priority, uncertainty)
    return bundle.pack(manifest, {bundle.POLICY: policy})


def harmful_bundle():
    """Takes as much budget from OLTP as the guard lets it, and lifts every demoted thread."""
    return constant_bundle(move=-MOVES[:, 0] + 0.1 * MOVES[:, 2:].sum(1), cap=1.0, priority=1.0)


def constant_policy(scores, share=0.0, cap=0.0, priority=0.0, uncertainty=0.0):
    def constant(name, value):
        return numpy_helper.from_array(np.array(value, np.float32), name)

    def declared(name):
        array = getattr(blank_observation(1, 1), name)
        kind = helper.np_dtype_to_tensor_dtype(array.dtype)
        return helper.make_tensor_value_info(name, kind, [None] * array.ndim)

    by_class = {"share": share, "cap": cap, "priority": priority}
    ranks = {"share": "group_rank", "cap": "group_rank", "priority": "node_rank"}
    graph = helper.make_graph(
        [
            helper.make_node("Identity", ["scores"], ["move_scores"]),
            helper.make_node("Identity", ["doubt"], ["uncertainty"]),
            *(helper.make_node("Gather", [f"{name}_of", ranks[name]], [name]) for name in by_class),
        ],
        "constant",
        [declared(name) for name in INPUTS],
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in OUTPUTS],
        [
            constant("scores", scores),
            constant("doubt", uncertainty),
            *(constant(f"{n}_of", np.broadcast_to(v, len(CLASSES))) for n, v in by_class.items()),
        ],
    )
    opsets = [helper.make_opsetid("", 18)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()
