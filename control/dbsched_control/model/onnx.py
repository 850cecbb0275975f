"""A bundle's ONNX policy as a `Model`."""

from pathlib import Path

import numpy as np

from dbsched_api import bundle
from dbsched_api.bundle import Bundle, BundleError
from dbsched_control.model.answer import GROUP_ACTIONS, MOVES, Answer, NoAnswer
from dbsched_control.model.graph import MAX_SUPER_VERTICES, MAX_VERTICES
from dbsched_control.model.observation import (
    EDGE_FEATURES,
    GROUP_FEATURES,
    NODE_FEATURES,
    SCHEMA,
    STATE_FEATURES,
    Observation,
)
from dbsched_control.model.runtime import ChildLost, IsolatedSession, open_session
from dbsched_control.snapshot import Floats

FEATURES: dict[str, tuple[str, ...]] = {
    "state": STATE_FEATURES,
    "groups": GROUP_FEATURES,
    "nodes": tuple(map(str, NODE_FEATURES)),
    "edges": EDGE_FEATURES,
    "actions": GROUP_ACTIONS,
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
)
"""The fields of an `Observation` that the ONNX graph takes, under the same names."""
OUTPUTS = ("move_scores", "group_actions", "priority", "uncertainty")

_PROBES = ((2, 3), (MAX_SUPER_VERTICES, MAX_VERTICES))
"""The groups and vertices that a model is tried on when it is loaded."""


class NotTried(BundleError):
    """The host kept the bundle from loading, so another attempt may succeed."""


class OnnxModel:
    """Holds no state between observations, so revisions may share one.

    `isolated` runs it within the limits of `runtime`, at the price of a process.
    """

    def __init__(self, source: Bundle, isolated: bool = False) -> None:
        source.require_features(FEATURES)
        self.digest, self.manifest = source.digest, source.manifest
        graph = source.members[bundle.POLICY]
        try:
            self._session = IsolatedSession(graph) if isolated else open_session(graph)
            probes = [blank_observation(*size) for size in _PROBES]
            faults = [_misshapen(self.outputs(probe), probe) for probe in probes]
        except (ChildLost, OSError) as error:
            raise NotTried(f"the bundle's {bundle.POLICY} could not be tried: {error}") from error
        except Exception as error:  # onnxruntime's errors have no narrower base.
            raise BundleError(f"the bundle's {bundle.POLICY} does not run: {error}") from error
        if fault := next(filter(None, faults), None):
            raise BundleError(f"the bundle's {bundle.POLICY} {fault}")

    def outputs(self, observation: Observation) -> list[Floats]:
        """What the networks say, in the order of `OUTPUTS`."""
        feed = {name: getattr(observation, name) for name in INPUTS}
        outputs: list[Floats] = self._session.run(OUTPUTS, feed)
        return outputs

    def act(self, observation: Observation) -> Answer:
        try:
            outputs = self.outputs(observation)
        except Exception as error:  # Whatever a model does, the tick goes on without it.
            return NoAnswer.because(str(error) or repr(error))
        if fault := _misshapen(outputs, observation) or _not_finite(outputs):
            return NoAnswer.because(f"it {fault}")
        scores, groups, priority, uncertainty = outputs
        move = observation.move
        if observation.meta_due:
            move = int(np.where(observation.move_mask, scores, -np.inf).argmax())
        uncertain = bool(uncertainty > self.manifest.uncertainty_threshold)
        return Answer(move, groups, priority, uncertain)


def _misshapen(outputs: list[Floats], observation: Observation) -> str | None:
    groups, nodes = (len(observation.groups), len(GROUP_ACTIONS)), observation.node_rank.shape
    shapes, wanted = [each.shape for each in outputs], [(len(MOVES),), groups, nodes, ()]
    return None if shapes == wanted else f"gives outputs of shapes {shapes}, not {wanted}"


def _not_finite(outputs: list[Floats]) -> str | None:
    named = zip(OUTPUTS, outputs, strict=True)
    names = [name for name, output in named if not np.isfinite(output).all()]
    return f"gives NaN or infinity for {', '.join(names)}" if names else None


def load(source: str | Path | bytes, isolated: bool = False) -> OnnxModel:
    """The built-in "hdrl", or a bundle from a file or its bytes. Raises `BundleError`.

    Any but the built-in one is tried in isolation first, and with `isolated` it stays there.
    """
    found = read(source)
    if found.digest == bundle.builtin_digest():
        return OnnxModel(found)
    tried = OnnxModel(found, isolated=True)
    return tried if isolated else OnnxModel(found)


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
        move_mask=np.ones(len(MOVES), np.bool_),
        move=0,
        meta_due=True,
    )
