"""Our figures beside the paper's, as Markdown."""

from collections.abc import Iterator, Mapping

import numpy as np

from bench.intervals import change, interval
from bench.paper.parts import CFS, FORESIGHT, PLAN, REPORTED, RULES, SHIPPED, TEACHER, Part
from bench.paper.variants import AGAIN, HDRL

Published = Mapping[str, tuple[float, ...]]
"""By row. A row that the paper lacks is empty."""

SCHEDULERS: Published = {
    CFS: (156.3, 12.4, 67.8, 0.72),
    PLAN: (124.7, 8.7, 71.2, 0.83),
    "CDBTune": (132.1, 9.3, 69.5, 0.78),
    "Thompson sampling": (118.6, 7.2, 73.6, 0.81),
    "DeepRM-Graph": (108.2, 6.3, 76.8, 0.84),
    "MARL-Sched": (102.5, 5.8, 78.9, 0.86),
    "AttentionScheduler": (95.3, 5.1, 81.2, 0.88),
    HDRL: (87.4, 4.0, 86.5, 0.91),
    FORESIGHT: (72.3, 2.1, 92.3, 0.95),
    RULES: (),
    TEACHER: (),
    SHIPPED: (),
}
ABLATIONS: Published = {
    HDRL: (87.4, 86.5, 12.3),
    AGAIN: (),
    "No GNN: correlation": (104.2, 81.7, 18.5),
    "No GNN: rule": (98.9, 83.1, 16.2),
    "No GNN: linear regression": (102.1, 82.3, 17.4),
    "No GNN: decision tree": (106.5, 80.9, 19.1),
    "No meta-learning": (94.2, 84.3, 47.2),
    "No curiosity": (91.5, 85.2, 19.1),
    "No hierarchy": (112.3, 78.6, 18.4),
    "Flat RL": (125.7, 74.2, 31.6),
    "No imitation": (),
    "Imitation only": (),
    "No learned order": (),
}
DETECTION: Published = {
    "GNN, taught the true edges": (0.893, 0.867, 0.880, 0.923),
    "GNN of `hdrl`, taught by reward alone": (),
    "Correlation": (0.721, 0.654, 0.686, 0.734),
    "Rule": (0.834, 0.612, 0.706, 0.785),
    "Linear regression": (0.743, 0.689, 0.715, 0.762),
    "Decision tree": (0.698, 0.723, 0.710, 0.741),
    REPORTED: (),
}
_AGAINST = "against"
_TABLES = {
    "Table 1: scheduler": (
        SCHEDULERS,
        ("p99_ms", "violations", "utilisation", "fairness"),
        (_AGAINST,),
    ),
    "Table 2: variant": (
        ABLATIONS,
        ("p99_ms", "utilisation", "adaptation_s"),
        ("violations", _AGAINST),
    ),
    "Table 3: detector": (DETECTION, ("precision", "recall", "f1", "accuracy"), ()),
}
"""The paper's rows, its columns, and the columns that we add."""
_COLUMNS = {
    "p99_ms": ("OLTP p99, ms", ",.0f"),
    "violations": ("Weighted violations, %", ".2f"),
    _AGAINST: ("Violations against HDRL's", "+.0%"),
    "utilisation": ("CPU use, %", ".1f"),
    "fairness": ("Fairness", ".2f"),
    "adaptation_s": ("Adaptation, s", ".1f"),
    "precision": ("Precision", ".2f"),
    "recall": ("Recall", ".2f"),
    "f1": ("F1", ".2f"),
    "accuracy": ("Balanced accuracy", ".2f"),
}


def lines(parts: Mapping[str, Part]) -> Iterator[str]:
    """A cell has our mean and its interval, and the paper's figure in brackets."""
    for title, (published, theirs, added) in _TABLES.items():
        keys = (*theirs, *added)
        yield f"| {title} | {' | '.join(_COLUMNS[key][0] for key in keys)} |"
        yield "|---" * (1 + len(keys)) + "|"
        for name in filter(parts.__contains__, published):
            cells = [_cell(parts, name, key) for key in keys]
            for at, figure in enumerate(published[name]):
                cells[at] += f" ({figure:g})"
            yield f"| {name} | {' | '.join(cells)} |"
        yield ""


def _cell(parts: Mapping[str, Part], name: str, key: str) -> str:
    form = _COLUMNS[key][1]
    if key != _AGAINST:
        ours = np.array(parts[name].scores[key])
        return f"{ours.mean():{form}} ± {interval(ours):{form}}"
    if name == HDRL or HDRL not in parts:
        return ""
    ours, hdrls = (np.array(parts[each].scores["violations"]) for each in (name, HDRL))
    mean, reach = change(ours, hdrls)
    return f"{mean:{form}} ± {reach:.0%}"
