"""A bundle's ONNX policy as a `Model`, on the calling thread alone."""

from pathlib import Path

import numpy as np
import onnxruntime

from dbsched_api import bundle
from dbsched_api.bundle import Bundle, BundleError
from dbsched_control.observation import (
    EDGE_FEATURES,
    GROUP_FEATURES,
    MOVES,
    NODE_FEATURES,
    SCHEMA,
    STATE_FEATURES,
    Correction,
    Observation,
)
from dbsched_control.snapshot import Floats

FEATURES: dict[str, tuple[str, ...]] = {
    "state": STATE_FEATURES,
    "groups": GROUP_FEATURES,
    "nodes": tuple(map(str, NODE_FEATURES)),
    "edges": EDGE_FEATURES,
    "version": (SCHEMA,),
}
INPUTS = (
    "state",
    "groups",
    "group_rank",
    "nodes",
    "node_rank",
    "node_group",
    "node_movable",
    "edge_index",
    "edges",
    "candidates",
    "budgets",
)
"""The fields of an `Observation` that the ONNX graph takes, under the same names."""
OUTPUTS = ("move_scores", "share", "cap", "priority", "uncertainty")

_NO_MOVE = -1
"""The guard calls a correction with this move invalid, and falls back to `rules`."""
_FATAL_ONLY = 4


class OnnxModel:
    """Holds no state between observations, so revisions may share one."""

    def __init__(self, source: Bundle) -> None:
        source.require_features(FEATURES)
        self.digest, self.manifest = source.digest, source.manifest
        options = onnxruntime.SessionOptions()
        # By default it starts a thread for each core and pins them, which fails under a cpuset.
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        # The graph's size changes every tick, so an arena or a memory plan would only grow.
        options.enable_cpu_mem_arena = options.enable_mem_pattern = False
        options.log_severity_level = _FATAL_ONLY
        try:
            self._session = onnxruntime.InferenceSession(
                source.members[bundle.POLICY], options, providers=["CPUExecutionProvider"]
            )
            shapes = [output.shape for output in self.outputs(blank_observation(2, 3))]
        except Exception as error:  # onnxruntime's errors have no narrower base.
            raise BundleError(f"the bundle's {bundle.POLICY} does not run: {error}") from error
        if shapes != (wanted := [(len(MOVES),), (2,), (2,), (3,), ()]):
            raise BundleError(
                f"the bundle's {bundle.POLICY} gives outputs of shapes {shapes}, not {wanted}"
            )

    def outputs(self, observation: Observation) -> list[Floats]:
        """What the networks say, in the order of `OUTPUTS`."""
        feed = {name: getattr(observation, name) for name in INPUTS}
        outputs: list[Floats] = self._session.run(OUTPUTS, feed)
        return outputs

    def act(self, observation: Observation) -> Correction:
        try:
            scores, share, cap, priority, uncertainty = self.outputs(observation)
        except Exception:  # Whatever a model does, the tick goes on without it.
            return Correction(_NO_MOVE, *np.empty((3, 0), np.float32))
        if not (np.isfinite(scores).all() and np.isfinite(uncertainty)):
            move = _NO_MOVE
        elif observation.meta_due:
            move = int(np.where(observation.move_mask, scores, -np.inf).argmax())
        else:
            move = observation.move
        uncertain = bool(uncertainty > self.manifest.uncertainty_threshold)
        return Correction(move, share, cap, priority, uncertain)


def load(source: str | Path | bytes) -> OnnxModel:
    """The built-in "hdrl", or a bundle from a file or its bytes. Raises `BundleError`."""
    return OnnxModel(read(source))


def read(source: str | Path | bytes) -> Bundle:
    if isinstance(source, bytes):
        return bundle.unpack(source)
    if source == "hdrl":
        return bundle.unpack(bundle.builtin())
    try:
        with open(source, "rb") as file:
            return bundle.unpack(file.read(bundle.MAX_BYTES + 1))
    except OSError as error:
        raise BundleError(f"cannot read the bundle {source}: {error.strerror}") from error


def blank_observation(groups: int, nodes: int) -> Observation:
    """An observation of this size whose features are all zero."""
    rows = np.arange(nodes)
    return Observation(
        state=np.zeros(len(STATE_FEATURES), np.float32),
        groups=np.zeros((groups, len(GROUP_FEATURES)), np.float32),
        group_rank=np.zeros(groups, np.int64),
        nodes=np.zeros((nodes, len(NODE_FEATURES)), np.float32),
        node_rank=np.zeros(nodes, np.int64),
        node_group=np.zeros(nodes, np.int64),
        node_movable=np.ones(nodes, np.bool_),
        edge_index=np.stack([rows, rows]),
        edges=np.zeros((nodes, len(EDGE_FEATURES)), np.float32),
        candidates=np.zeros((2, 2 * nodes), np.int64),
        budgets=np.zeros_like(MOVES),
        move_mask=np.ones(len(MOVES), np.bool_),
        move=0,
        meta_due=True,
    )
