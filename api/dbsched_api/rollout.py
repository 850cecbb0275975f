"""How a change to a policy reaches the nodes."""

import math
import re
from typing import Annotated

from pydantic import Field, PlainValidator, StrictBool, StrictFloat, WithJsonSchema

from dbsched_api.base import Check, Spec, any_of, exactly_one_of
from dbsched_api.scalars import (
    Duration,
    Name,
    Percent,
    duration_between,
    matching,
    percent_between,
)
from dbsched_api.selector import Selector

MAX_STEPS = 20

StepDuration = Annotated[Duration, duration_between("1s", "720h")]

_SHARE = "^(100|[1-9][0-9]?)%$"
_NODES = Check(
    "must be a number of nodes, or a percentage from 1% to 100%",
    f"type(self) == int ? self >= 1 : self.matches('{_SHARE}')",
    lambda value: value >= 1 if type(value) is int else re.fullmatch(_SHARE, str(value)),
)


def _nodes(value: int | str) -> int | str:
    if not _NODES.holds(value):
        raise ValueError(_NODES.message)
    return value


Nodes = Annotated[
    int | str,
    PlainValidator(_nodes),
    WithJsonSchema(
        {
            "x-kubernetes-int-or-string": True,
            "maxLength": 4,
            "x-kubernetes-validations": [_NODES.schema()],
        }
    ),
]

Request = Annotated[
    str,
    matching(
        "^[a-z0-9]{1,16}(/[1-9][0-9]{0,3})?$", 21, "must be a revision from status, or REVISION/N"
    ),
]
"""Names a revision and acts once. `REVISION/2` asks a second time."""


def parse_request(request: str) -> tuple[str, int]:
    revision, _, count = request.partition("/")
    return revision, int(count or 1)


def next_request(revision: str, handled: str | None) -> str:
    """What to put in `promote`, `rollbackTo` or `retry`, given that field of `status.handled`."""
    last_revision, count = parse_request(handled or "")
    return f"{revision}/{count + 1}" if last_revision == revision else revision


class Shadow(Spec):
    """The candidate decides beside the stable revision, which stays in force."""

    duration: StepDuration
    """The least time that the step takes."""


class Canary(Spec):
    """The candidate is in force on some nodes, and is judged against the stable revision."""

    nodes: Nodes | None = None
    """How many eligible nodes at a time: a count, or a percentage, rounded up. By default all."""
    node_selector: Selector | None = None
    """Only these nodes are eligible."""
    databases: Annotated[tuple[Name, ...], Field(min_length=1, max_length=64)] | None = None
    """Only these entries change, and only their nodes are eligible."""
    duration: StepDuration
    """The least time that the step takes. It goes on until the analysis has a verdict."""

    checks = (any_of("nodes", "node_selector", "databases"),)

    def count(self, eligible: int) -> int:
        if isinstance(self.nodes, str):
            return math.ceil(int(self.nodes[:-1]) * eligible / 100)
        return min(self.nodes or eligible, eligible)


class Pause(Spec):
    """The step before stays in force, and is still analysed."""

    duration: StepDuration | None = None
    """Without one, the rollout waits for promote."""


class Step(Spec):
    """One of shadow, canary and pause."""

    shadow: Shadow | None = None
    """The candidate decides beside the stable revision, which stays in force."""
    canary: Canary | None = None
    """The candidate is in force on some nodes, and is judged against the stable revision."""
    pause: Pause | None = None
    """The step before stays in force, and is still analysed."""

    checks = (exactly_one_of("shadow", "canary", "pause"),)


DEFAULT_NODES = "25%"
DEFAULT_STEPS = (
    Step(shadow=Shadow(duration=Duration("40s"))),
    Step(canary=Canary(nodes=DEFAULT_NODES, duration=Duration("4m"))),
)


def last_canary(steps: tuple[Step, ...]) -> Canary | None:
    return next((step.canary for step in reversed(steps) if step.canary), None)


class PrometheusCheck(Spec):
    """A PromQL query whose every result must stay within bounds during a canary."""

    name: Name
    """Names it in status."""
    query: str = Field(min_length=1, max_length=4096)
    """An instant query. $nodes stands for a regular expression that matches the canary nodes."""
    min: StrictFloat | None = None
    """The lowest value that passes."""
    max: StrictFloat | None = None
    """The highest value that passes."""
    failure_limit: int = Field(3, ge=1, le=1000, strict=True)
    """This many results out of bounds fail the candidate. Three good ones in a row reset it."""

    checks = (
        any_of("min", "max"),
        Check(
            "min is above max",
            "!has(self.min) || !has(self.max) || double(self.min) <= double(self.max)",
            lambda self: self.min is None or self.max is None or self.min <= self.max,
        ),
    )


class Analysis(Spec):
    """How a canary is judged."""

    margin: Annotated[Percent, percent_between(1, 1000)] = Percent("50%")
    """A canary passes once harm of this size, relative to the stable revision, is ruled out."""
    absolute_margin: Annotated[Percent, percent_between(0, 100)] = Percent("1%")
    """Harm to less than this share of operations is tolerated, however few were slow before.
    A step longer than four minutes tightens it, by the square root of its length."""
    interval: Annotated[Duration, duration_between("1s", "5m")] = Duration("20s")
    """The length of the windows that agents count in, rounded to whole seconds."""
    prometheus: tuple[PrometheusCheck, ...] = Field((), max_length=8)
    """Further checks, against the Prometheus that was given at install."""

    checks = (
        Check(
            "two prometheus checks have the same name",
            "!has(self.prometheus) || "
            "self.prometheus.all(a, self.prometheus.exists_one(b, a.name == b.name))",
            lambda self: len({check.name for check in self.prometheus}) == len(self.prometheus),
        ),
    )

    @property
    def window_s(self) -> int:
        """The length of a window, and of a switchback's period."""
        return round(self.interval.seconds)

    @property
    def no_data_limit_s(self) -> int:
        """For how long data may be missing before the candidate fails."""
        return max(15 * self.window_s, 60)


class Steering(Spec):
    """What people ask of a rollout."""

    paused: StrictBool = False
    """Holds the rollout at its step. Analysis goes on, and may still roll back."""
    promote: Request | None = None
    """Passes one pause of this candidate. REVISION/2 passes the next."""
    rollback_to: Request | None = None
    """Puts this revision from the history in force everywhere, once. kernel means none at all."""
    retry: Request | None = None
    """Starts this rolled-back revision again from its first step, once."""


class Rollout(Steering):
    """How a change reaches the nodes."""

    steps: Annotated[tuple[Step, ...], Field(max_length=MAX_STEPS)] | None = None
    """By default 40 seconds of shadow, then four minutes of canary on a quarter of the nodes. An
    empty list applies a change at once."""
    analysis: Analysis = Analysis()
    """How a canary is judged."""

    @property
    def effective_steps(self) -> tuple[Step, ...]:
        return DEFAULT_STEPS if self.steps is None else self.steps

    @property
    def possible_steps(self) -> tuple[Step, ...]:
        """With one more at the end, which is taken if canaries leave some changed work untried."""
        steps = self.effective_steps
        if (last := last_canary(steps)) is None:
            return steps
        closing = Canary(nodes=last.nodes or DEFAULT_NODES, duration=last.duration)
        return *steps, Step(canary=closing)
