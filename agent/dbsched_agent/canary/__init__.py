"""The evidence for a rollout, and a node's own check for gross harm."""

from collections import Counter
from typing import NamedTuple

from dbsched_agent.accounting.amounts import Sample
from dbsched_agent.canary.harm import HarmWatch
from dbsched_agent.canary.regressions import RegressionWatch
from dbsched_agent.canary.shadow import Shadow
from dbsched_agent.canary.windows import Windows
from dbsched_agent.result import TickResult
from dbsched_api.schedule_status import Window

MAX_MODEL_ERRORS = 3
"""Invalid answers, in a row or not, at which a trial is abandoned. A sound model gives none."""


class Evidence(NamedTuple):
    windows: tuple[Window, ...] = ()
    window_closed: bool = False
    """Whether this tick closed the last of them."""
    shadow: Shadow | None = None
    harm: str | None = None
    """Why the candidate must be abandoned now."""


class Canary:
    def __init__(self) -> None:
        self._windows, self._harm = Windows(), HarmWatch()
        self._regressions = RegressionWatch()
        self._shadow: Shadow | None = None
        self._model_errors = Counter[str | None]()

    def update(self, result: TickResult, sample: Sample | None) -> Evidence:
        trial, self._shadow = result.trial_name, Shadow.following(self._shadow, result)
        window = self._windows.update(result, sample)
        harm = self._harm.see(window, trial) if window else None
        harm = self._regressions.see(result) or harm
        if result.candidate and result.candidate.model_error:
            self._model_errors = Counter({trial: self._model_errors[trial] + 1})
            if self._model_errors[trial] >= MAX_MODEL_ERRORS:
                harm = f"its model failed: {result.candidate.model_error}"
        return Evidence(tuple(self._windows.closed), bool(window), self._shadow, harm)
