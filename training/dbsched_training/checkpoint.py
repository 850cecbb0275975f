"""A run on disk, from which it goes on as if it had never stopped. Loading one runs no code."""

import pickle
from collections.abc import Sequence
from dataclasses import asdict, fields, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from dbsched_training.experience import Transition
from dbsched_training.networks.hdrl import weights_from_bytes, weights_to_bytes
from dbsched_training.trainer import Best, Trainer
from dbsched_training.validation import Scores

VERSION = 3


def save(trainer: Trainer, path: Path) -> None:
    learner, best = trainer.learner, trainer.best
    assert best is not None
    state = {
        "course": (VERSION, trainer.spec.fingerprint()),
        "round": trainer.round,
        "best": (best.round, asdict(best.validation), weights_to_bytes(best.weights)),
        "networks": learner.sac.state_dict(),
        "optimiser": learner.optimiser.state_dict(),
        "transitions": _columns(learner.replay.transitions),
        "priorities": learner.replay.priorities.tolist(),
    }
    unfinished = path.with_suffix(".partial")
    torch.save(state, unfinished)
    unfinished.replace(path)


def resume(trainer: Trainer, path: Path) -> None:
    """Bring a new trainer to where the checkpoint was, or raise a ValueError."""
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
    except (RuntimeError, pickle.UnpicklingError, EOFError, OSError):
        raise ValueError(f"{path} is damaged; remove it to start again") from None
    if state.get("course") != (VERSION, trainer.spec.fingerprint()):
        raise ValueError(
            f"{path} is of an unfinished run with another seed, configuration or release; "
            "finish that run, or remove the file to start again"
        )
    best_round, scored, weights = state["best"]
    trainer.round = state["round"]
    trainer.best = Best(best_round, Scores(**scored), weights_from_bytes(weights))
    trainer.learner.sac.load_state_dict(state["networks"])
    trainer.learner.optimiser.load_state_dict(state["optimiser"])
    trainer.learner.replay.add(_records(Transition, state["transitions"]), state["priorities"])


def _columns(records: Sequence[Any]) -> list[Any]:
    """A few long tensors in place of a million short arrays."""
    columns: list[Any] = []
    for field in fields(records[0]) if records else ():
        values = [getattr(record, field.name) for record in records]
        if is_dataclass(values[0]):
            columns.append(_columns(values))
        elif isinstance(values[0], np.ndarray):
            flat = np.concatenate([value.ravel() for value in values])
            shapes = np.array([value.shape for value in values])
            columns.append((torch.from_numpy(flat), torch.from_numpy(shapes)))
        else:
            columns.append(torch.from_numpy(np.array(values)))
    return columns


def _records(kind: Any, columns: list[Any]) -> list[Any]:
    values = []
    for field, column in zip(fields(kind), columns, strict=bool(columns)):
        if isinstance(column, list):
            values.append(_records(field.type, column))
        elif isinstance(column, tuple):
            flat, shapes = (part.numpy() for part in column)
            pieces = np.split(flat, shapes.prod(1).cumsum()[:-1])
            values.append(list(map(np.reshape, pieces, shapes)))
        else:
            values.append(column.tolist())
    return [kind(*row) for row in zip(*values, strict=True)]
