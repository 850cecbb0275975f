"""The evaluation in parts, each of which runs alone on one core and is kept in its own file."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import torch
from pydantic import BaseModel
from sklearn.metrics import balanced_accuracy_score, precision_recall_fscore_support

from bench.paper import coaching
from bench.paper.allocation import BudgetPolicy
from bench.paper.attention import attention_by_kind
from bench.paper.baselines import BASELINES
from bench.paper.detectors import DETECTORS, detector, scenes
from bench.paper.play import STEADY, Scheduler, Scores, day, steady_scores
from bench.paper.variants import ABLATIONS, FRONTIER
from bench.twin.foresight import Foresight
from dbsched_control.model.onnx import load
from dbsched_control.policies.hdrl import Hdrl
from dbsched_control.policies.rules import Rules

CFS, PLAN, RULES, SHIPPED = "CFS", "Resource Manager plan", "`rules`", "`hdrl`, as shipped"
FORESIGHT, REPORTED, ATTENTION = "Knows the future", "The database's own views", "Attention"
DAYS = {f"A day under {name}": name for name in (CFS, PLAN, SHIPPED)}
DAY_BINS = 96


class Budget(NamedTuple):
    ticks: int
    seeds: int


class Part(BaseModel):
    version: Literal[1] = 1
    scores: Scores
    curve: list[tuple[int, float]] = []
    """See `coaching.Trained`."""


def path_of(folder: Path, name: str) -> Path:
    return folder / f"{re.sub(r'[^a-z0-9.]+', '-', name.lower()).strip('-')}.json"


def run(folder: Path, budget: Budget, name: str) -> str:
    torch.set_num_threads(1)
    draft = path_of(folder, name).with_suffix(".draft")
    draft.write_text(PARTS[name](name, budget).model_dump_json() + "\n")
    draft.replace(path_of(folder, name))
    return name


def _unlearned(name: str) -> Scheduler:
    if name == SHIPPED:
        return Scheduler(partial(Hdrl, load("hdrl")))
    return Scheduler({CFS: None, PLAN: BudgetPolicy, RULES: Rules}[name])


def _fixed(name: str, budget: Budget) -> Part:
    scheduler = _unlearned(name)
    curve = [(0, coaching.validation_rate(scheduler))]
    return Part(scores=scheduler.scores(budget.seeds), curve=curve)


def _learned(name: str, budget: Budget) -> Part:
    if name in BASELINES:
        scheduler, curve = coaching.train_baseline(budget.ticks, BASELINES[name])
    else:
        each = (ABLATIONS | FRONTIER)[name]
        scheduler, curve = coaching.train_hdrl(budget.ticks, each.changes, each.new_observer)
    return Part(scores=scheduler.scores(budget.seeds), curve=curve)


def _foresight(_: str, budget: Budget) -> Part:
    runs = [Foresight().play(STEADY.draw(seed)) for seed in range(budget.seeds)]
    return Part(scores=steady_scores(runs))


def _detection(name: str, budget: Budget) -> Part:
    rows = []
    for solved in map(scenes, range(budget.seeds)):
        truth = np.concatenate([each.truth for each in solved])
        found = np.concatenate(
            [each.reported if name == REPORTED else detector(name)(each.scene) for each in solved]
        )
        *rates, _ = precision_recall_fscore_support(truth, found, average="binary", zero_division=0)
        rows.append([*rates, balanced_accuracy_score(truth, found)])
    names = ("precision", "recall", "f1", "accuracy")
    return Part(scores=dict(zip(names, np.transpose(rows).tolist(), strict=True)))


def _day(name: str, _: Budget) -> Part:
    trace = _unlearned(DAYS[name]).play(day())
    return Part(scores={"late": trace.late.sum(1).reshape(DAY_BINS, -1).mean(1).tolist()})


def _attention(_: str, budget: Budget) -> Part:
    solved = [each for seed in range(budget.seeds) for each in scenes(seed)]
    return Part(scores=attention_by_kind([each.scene.observation for each in solved]))


PARTS: dict[str, Callable[[str, Budget], Part]] = {
    **dict.fromkeys([*ABLATIONS, *FRONTIER, *BASELINES], _learned),
    FORESIGHT: _foresight,
    **dict.fromkeys(DAYS, _day),
    **dict.fromkeys([*DETECTORS, REPORTED], _detection),
    **dict.fromkeys([CFS, PLAN, RULES, SHIPPED], _fixed),
    ATTENTION: _attention,
}
"""The longest first, so that the workers finish together."""
