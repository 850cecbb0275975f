"""What the gain is measured from: switchbacks between a revision and the kernel alone.

A first rollout's canary is one. A policy can ask for more with `measureGain`. An agent serves the
windows of both at `/turns`, as gzipped JSON lines.
"""

from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import Field

from dbsched_api.base import Model, Spec
from dbsched_api.records import Records
from dbsched_api.scalars import Duration, duration_between
from dbsched_api.schedule_status import Window

TURNS_PATH = "/turns"


class MeasureGain(Spec):
    """Now and then, nodes alternate between Enforce and the kernel alone, a window at a time."""

    every: Annotated[Duration, duration_between("1h", "720h")] = Duration("7h")
    """It starts at multiples of this in Unix time. The default comes round to every hour."""
    duration: Annotated[Duration, duration_between("10s", "15m")] = Duration("8m")
    """For half of this time the databases have no protection. Only whole pairs of windows run."""

    def span_s(self, time_s: float, window_s: int) -> tuple[int, int]:
        """When the latest one that was due by this Unix time starts and ends."""
        pair_s, due_s = 2 * window_s, time_s // self.every.seconds * self.every.seconds
        start_s = -int(-due_s // pair_s) * pair_s
        return start_s, start_s + int(self.duration.seconds // pair_s) * pair_s


class Turn(Model):
    """One window of such a switchback. Under the kernel alone, its revision is kernel."""

    version: Literal[1] = 1
    revision: str
    """The one that is compared with the kernel."""
    period_s: int = Field(gt=0)
    """A pair starts at a multiple of twice this."""
    window: Window


def read_turns(body: bytes) -> Sequence[Turn]:
    """Parse the answer of `/turns`, or raise a ValueError that says what is wrong with it."""
    return Records(body, Turn)
