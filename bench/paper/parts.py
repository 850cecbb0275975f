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
from bench.paper.variants import ABLATIONS, FLAT, FRONTIER, HDRL
from bench.twin import foresight
from dbsched_control.model.onnx import load
from dbsched_control.policies.hdrl import Hdrl
from dbsched_control.policies.rules import Rules
from dbsched_training.teacher import Teacher

CFS, PLAN, RULES, SHIPPED = "CFS", "Resource Manager plan", "`rules`", "`hdrl`, as shipped"
FORESIGHT, REPORTED, ATTENTION = "Knows the future", "The database's own views", "Attention"
TEACHER = "The teacher"
DAYS = {f"A day under {name}": name for name in (CFS, PLAN, RULES, SHIPPED)}
DAY_BINS = 24
CURVE_POINTS = 3
FEW_SEEDS = 12
"""For the figures other than `steady`'s."""


class Run(NamedTuple):
    ticks: int
    seeds: int
    folder: Path


class Part(BaseModel):
    version: Literal[1] = 1
    scores: Scores
    curve: list[tuple[int, float]] = []
    """Ticks so far, and the weighted violation rate on the validation families."""


def path_of(folder: Path, name: str) -> Path:
    return folder / f"{re.sub(r'[^a-z0-9.]+', '-', name.lower()).strip('-')}.json"


def run(whole: Run, name: str) -> str:
    torch.set_num_threads(1)
    path = path_of(whole.folder, name)
    draft = path.with_suffix(".draft")
    draft.write_text(PARTS[name](name, whole).model_dump_json() + "\n")
    draft.replace(path)
    return name


def _unlearned(name: str) -> Scheduler:
    if name in (SHIPPED, TEACHER):
        return Scheduler(partial(Hdrl, load("hdrl") if name == SHIPPED else Teacher()))
    return Scheduler({CFS: None, PLAN: BudgetPolicy, RULES: Rules}[name])


def _fixed(name: str, whole: Run) -> Part:
    scheduler = _unlearned(name)
    return Part(scores=scheduler.scores(whole.seeds), curve=_curve(name, [(0, scheduler)]))


def _baseline(name: str, whole: Run) -> Part:
    stages = coaching.train_baseline(whole.ticks, BASELINES[name])
    return Part(scores=stages[-1][1].scores(whole.seeds), curve=_curve(name, stages))


def _variant(name: str, whole: Run) -> Part:
    stages = coaching.train_hdrl(whole.ticks, (ABLATIONS | FRONTIER)[name], whole.folder)
    scores = stages[-1][1].scores(whole.seeds)
    if name in ABLATIONS:
        scores |= stages[-1][1].adaptation(min(whole.seeds, FEW_SEEDS))
    return Part(scores=scores, curve=_curve(name, stages))


def _curve(name: str, stages: coaching.Stages) -> list[tuple[int, float]]:
    if name not in (HDRL, FLAT, *BASELINES, RULES, TEACHER):
        return []
    places = np.unique(np.linspace(len(stages) - 1, 0, CURVE_POINTS).round().astype(int))
    return [(stages[at][0], coaching.validation_rate(stages[at][1])) for at in places]


def _foresight(_: str, whole: Run) -> Part:
    runs = [foresight.play(STEADY.draw(seed)) for seed in range(whole.seeds)]
    return Part(scores=steady_scores(runs))


def _detection(name: str, whole: Run) -> Part:
    rows = []
    for solved in map(scenes, range(min(whole.seeds, FEW_SEEDS))):
        truth = np.concatenate([each.truth for each in solved])
        found = np.concatenate(
            [each.reported if name == REPORTED else detector(name)(each.scene) for each in solved]
        )
        *rates, _ = precision_recall_fscore_support(truth, found, average="binary", zero_division=0)
        rows.append([*rates, balanced_accuracy_score(truth, found)])
    names = ("precision", "recall", "f1", "accuracy")
    return Part(scores=dict(zip(names, np.transpose(rows).tolist(), strict=True)))


def _day(name: str, _: Run) -> Part:
    trace = _unlearned(DAYS[name]).play(day())
    return Part(scores={"late": trace.late.sum(1).reshape(DAY_BINS, -1).mean(1).tolist()})


def _attention(_: str, whole: Run) -> Part:
    solved = [each for seed in range(min(whole.seeds, FEW_SEEDS)) for each in scenes(seed)]
    return Part(scores=attention_by_kind([each.scene.observation for each in solved]))


PARTS: dict[str, Callable[[str, Run], Part]] = {
    HDRL: _variant,
    FORESIGHT: _foresight,
    **dict.fromkeys(BASELINES, _baseline),
    **dict.fromkeys([CFS, PLAN, RULES, TEACHER, SHIPPED], _fixed),
    **dict.fromkeys(ABLATIONS, _variant),
    **dict.fromkeys([*DETECTORS, REPORTED], _detection),
    **dict.fromkeys(FRONTIER, _variant),
    **dict.fromkeys(DAYS, _day),
    ATTENTION: _attention,
}
"""In the order in which they run: the tables, and then what only the plots need."""
