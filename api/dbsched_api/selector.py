"""Kubernetes label selectors."""

import re
from collections.abc import Mapping
from typing import Annotated, Literal

from pydantic import Field, StringConstraints

from dbsched_api.base import Check, Spec

MAX_TERMS = 16

_WORD = "[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_DOMAIN = "[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*"

_KEY = f"^({_DOMAIN}/)?{_WORD}$"

LabelKey = Annotated[str, StringConstraints(max_length=317, pattern=_KEY)]
LabelValue = Annotated[str, StringConstraints(max_length=63, pattern=f"^({_WORD})?$")]


class Requirement(Spec):
    """A condition on one label."""

    key: LabelKey
    """The label."""
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    """How the label relates to the values."""
    values: tuple[LabelValue, ...] = Field((), max_length=64)
    """For In and NotIn."""

    checks = (
        Check(
            "In and NotIn need values; Exists and DoesNotExist take none",
            "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)",
            lambda self: (self.operator in ("In", "NotIn")) == bool(self.values),
        ),
    )

    def matches(self, labels: Mapping[str, str]) -> bool:
        found = labels.get(self.key) in self.values if self.values else self.key in labels
        return found == (self.operator in ("In", "Exists"))


class Selector(Spec):
    """A label selector. An empty one selects everything."""

    match_labels: dict[str, LabelValue] = Field({}, max_length=MAX_TERMS)
    """Labels that must have these values."""
    match_expressions: tuple[Requirement, ...] = Field((), max_length=MAX_TERMS)
    """Conditions that must all hold."""

    checks = (
        Check(
            "a key of matchLabels is not a valid label",
            f"!has(self.matchLabels) || self.matchLabels.all(key, key.matches('{_KEY}'))",
            lambda self: all(re.fullmatch(_KEY, key) for key in self.match_labels),
        ),
    )

    def matches(self, labels: Mapping[str, str]) -> bool:
        return self.match_labels.items() <= labels.items() and all(
            requirement.matches(labels) for requirement in self.match_expressions
        )

    def intersection(self, other: "Selector") -> "Selector | None":
        """What both select; None if that is nothing. It may have more terms than a policy takes."""
        labels = self.match_labels | other.match_labels
        terms = tuple(dict.fromkeys(self.match_expressions + other.match_expressions))
        if not self.match_labels.items() <= labels.items():
            return None
        for key in {term.key for term in terms}:
            own = [term for term in terms if term.key == key]
            named = {value for term in own for value in term.values}
            # A label is one of the named values, or some other, or absent.
            cases = [labels] if key in labels else [*({key: v} for v in (*named, "*")), {}]
            if not any(all(term.matches(case) for term in own) for case in cases):
                return None
        return Selector.model_construct(match_labels=labels, match_expressions=terms)

    @property
    def keys(self) -> set[str]:
        return {*self.match_labels, *(each.key for each in self.match_expressions)}

    @property
    def is_too_long(self) -> bool:
        return max(len(self.match_labels), len(self.match_expressions)) > MAX_TERMS

    def is_within(self, other: "Selector") -> bool:
        """Whether it has all of the other's terms, and so selects no more."""
        labels = other.match_labels.items() <= self.match_labels.items()
        return labels and all(term in self.match_expressions for term in other.match_expressions)
