"""Finds the pod that a selector which matches nothing was probably meant for."""

from collections.abc import Mapping
from difflib import SequenceMatcher

from dbsched_api.selector import Requirement, Selector

Labels = Mapping[str, str]


def nearest(selector: Selector, pods: Mapping[str, Labels]) -> str | None:
    """Its name and how it differs. None if no pod has any label that the selector wants."""
    wanted = [
        *(Requirement(key=k, operator="In", values=(v,)) for k, v in selector.match_labels.items()),
        *selector.match_expressions,
    ]
    scores = {name: sum(_likeness(each, has) for each in wanted) for name, has in pods.items()}
    if not any(scores.values()):
        return None
    name = max(scores, key=scores.__getitem__)
    failed = (each for each in wanted if not each.matches(pods[name]))
    return f"{name}, has {', '.join(_difference(each, pods[name]) for each in failed)}"


def _likeness(wanted: Requirement, labels: Labels) -> float:
    if wanted.key not in labels or wanted.operator in ("NotIn", "DoesNotExist"):
        return 0
    ratios = (SequenceMatcher(a=value, b=labels[wanted.key]).ratio() for value in wanted.values)
    return 1 + max(ratios, default=1)


def _difference(failed: Requirement, labels: Labels) -> str:
    if failed.key not in labels:
        return f"no label {failed.key}"
    has = f"{failed.key}={labels[failed.key]}"
    if failed.operator == "In":
        return f"{has}, not {' or '.join(failed.values)}"
    return f"{has}, which {failed.operator} rules out"
