"""Bundles with chosen outputs, for tests of everything that runs a model. Needs no torch."""

import numpy as np
import onnx.parser
from onnx import TensorProto, helper, numpy_helper

from dbsched_api import bundle
from dbsched_api.classes import CLASSES
from dbsched_control.model.answer import CAP, GROUP_ACTIONS, MOVES, SHARE
from dbsched_control.model.onnx import FEATURES, INPUTS, OUTPUTS, blank_observation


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


def first_release_bundle():
    """Whole, and with the first release's version of the features, whose state began the same."""
    state = ("oltp.present", "oltp.usage", "oltp.usage_rate")
    return constant_bundle(features={"state": state, "version": ("f1aaa8d965f5bf30",)})


def protective_bundle():
    """Gives OLTP as much budget as it may. The default answer leaves the kubelet's weights."""
    return constant_bundle(move=MOVES[:, 0] / MOVES[:, -1])


def constant_policy(scores, share=0.0, cap=0.0, priority=0.0, uncertainty=0.0):
    def constant(name, value):
        return numpy_helper.from_array(np.array(value, np.float32), name)

    def declared(name):
        array = getattr(blank_observation(1, 1), name)
        kind = helper.np_dtype_to_tensor_dtype(array.dtype)
        return helper.make_tensor_value_info(name, kind, [None] * array.ndim)

    actions = np.zeros((len(CLASSES), len(GROUP_ACTIONS)))
    actions[:, SHARE], actions[:, CAP] = share, cap
    by_class = {"group_actions": actions, "priority": np.broadcast_to(priority, len(CLASSES))}
    ranks = {"group_actions": "group_rank", "priority": "node_rank"}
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
            *(constant(f"{name}_of", table) for name, table in by_class.items()),
        ],
    )
    opsets = [helper.make_opsetid("", 18)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()


def programmed_bundle(program):
    """A bundle whose uncertainty is the float `x` that these lines of ONNX's text format compute.

    They may use `load`, which is 0 when the bundle is probed and 1 on a node that has work, and
    `size`, the number of graph nodes.
    """
    model = onnx.load_from_string(constant_policy(np.eye(len(MOVES))[0]))
    graph = onnx.parser.parse_graph(f"""
        g (float[S] state, int64[N] node_rank) => (float uncertainty) {{
            magnitudes = Abs(state)
            most = ReduceMax<keepdims = 0>(magnitudes)
            load = Sign(most)
            count = Size(node_rank)
            size = Cast<to = 1>(count)
            {program}
            uncertainty = Identity(x)
        }}""")
    kept = [node for node in model.graph.node if node.output != ["uncertainty"]]
    model.graph.ClearField("node")
    model.graph.node.extend([*kept, *graph.node])
    manifest = bundle.Manifest(features=FEATURES, uncertainty_threshold=1.0, seed=0)
    return bundle.pack(manifest, {bundle.POLICY: model.SerializeToString()})


def _counting(scale, by):
    """Lines that make `n`, an int64, `scale` times `by`. Without `by` it is a constant."""
    return f"""
        scale = Constant<value = float {{{scale}}}>()
        scaled = {f"Mul(scale, {by})" if by else "Identity(scale)"}
        n = Cast<to = 7>(scaled)"""


def allocating_bundle(floats, by=None):
    return programmed_bundle(f"""{_counting(floats, by)}
        axes = Constant<value = int64[1] {{0}}>()
        shape = Unsqueeze(n, axes)
        tensor = ConstantOfShape<value = float[1] {{0.0}}>(shape)
        x = ReduceSum<keepdims = 0>(tensor)""")


def looping_bundle(turns, by=None):
    return programmed_bundle(f"""{_counting(turns, by)}
        go = Constant<value = bool {{1}}>()
        zero = Constant<value = float {{0.0}}>()
        x = Loop(n, go, zero) <body = turn (int64 i, bool on, float a) => (bool more, float b) {{
            more = Identity(on)
            b = Neg(a)
        }}>""")


def raising_bundle():
    """Loads, and then reads beyond the end of a tensor on any node that has work."""
    return programmed_bundle(f"""{_counting(9, "load")}
        table = Constant<value = float[1] {{0.0}}>()
        x = Gather(table, n)""")
