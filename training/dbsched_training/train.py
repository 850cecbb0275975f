"""A whole run, from its spec to a bundle, with its checkpoints and curves in a folder."""

import subprocess
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from torch.utils.tensorboard import SummaryWriter

from dbsched_api import bundle
from dbsched_control.model.onnx import FEATURES
from dbsched_training import checkpoint
from dbsched_training.calibration import calibrate
from dbsched_training.collectors import Collect
from dbsched_training.export import to_onnx
from dbsched_training.networks.hdrl import Hdrl, weights_to_bytes
from dbsched_training.trainer import Best, RunSpec, Trainer

CHECKPOINT = "checkpoint.pt"


def train(
    spec: RunSpec,
    folder: Path,
    report: Callable[[Trainer], None],
    collect: Collect,
    parent: str | None = None,
) -> bytes:
    """Train, going on from the folder's checkpoint if it has one, and bundle the best weights."""
    commit = _commit()
    folder.mkdir(parents=True, exist_ok=True)
    saved = folder / CHECKPOINT
    trainer = Trainer(spec, collect)
    if saved.exists():
        checkpoint.resume(trainer, saved)
    with SummaryWriter(folder, purge_step=trainer.round + 1) as board:
        while not trainer.finished:
            for name, value in trainer.step().items():
                board.add_scalar(name, value, trainer.round)
            if trainer.validated:
                checkpoint.save(trainer, saved)
            report(trainer)
    assert trainer.best is not None
    device = trainer.learner.networks.device.type
    return _bundled(spec, trainer.best, collect, commit, parent, device)


def _bundled(
    spec: RunSpec,
    best: Best,
    collect: Collect,
    commit: str | None,
    parent: str | None,
    device: str,
) -> bytes:
    networks = Hdrl(spec.config)
    networks.load(best.weights)
    manifest = bundle.Manifest(
        features=FEATURES,
        uncertainty_threshold=calibrate(networks, spec, collect),
        seed=spec.seed,
        commit=commit,
        parent=parent,
        device=device,
        configuration=spec.config.model_dump(),
        scores={"round": best.round, **best.validation.scores},
    )
    weights = weights_to_bytes(networks.weights())
    return bundle.pack(manifest, {bundle.POLICY: to_onnx(networks), bundle.WEIGHTS: weights})


def _commit() -> str | None:
    """Of the checkout that this code runs from, if it does."""
    root = Path(__file__).parents[2]
    if (root / ".git").exists():
        with suppress(OSError, subprocess.CalledProcessError):
            command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
            return subprocess.check_output(command, cwd=root, text=True).strip()
    return None
