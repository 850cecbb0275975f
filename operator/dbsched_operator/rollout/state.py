"""The rollout's part of a policy's status, and the transitions that end a rollout."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import NamedTuple, Self

from dbsched_api.analysis import AnalysisStatus
from dbsched_api.policy_status import (
    MAX_HISTORY,
    Handled,
    HistoryEntry,
    Outcome,
    PolicyStatus,
    Progress,
)
from dbsched_api.revision import KERNEL


class Event(NamedTuple):
    reason: str
    message: str
    warning: bool = False


def moment(time_s: float) -> datetime:
    """Kubernetes keeps times in whole seconds."""
    return datetime.fromtimestamp(int(time_s), UTC)


@dataclass(frozen=True, slots=True)
class State:
    stable: str = KERNEL
    candidate: str | None = None
    progress: Progress | None = None
    analysis: AnalysisStatus | None = None
    history: tuple[HistoryEntry, ...] = ()
    handled: Handled = Handled()  # noqa: RUF009 (it is immutable)
    exclusions: str | None = None
    events: tuple[Event, ...] = ()
    """One for each transition since the status was read."""

    @classmethod
    def of(cls, status: PolicyStatus) -> Self:
        return cls(
            status.stable_revision or KERNEL,
            status.candidate_revision,
            status.progress,
            status.analysis,
            status.history,
            status.handled,
            status.exclusions_revision,
        )

    def ending_of(self, revision: str | None) -> HistoryEntry | None:
        return next((entry for entry in self.history if entry.revision == revision), None)

    @property
    def failure(self) -> HistoryEntry | None:
        """Why the candidate is not being tried."""
        ending = self.ending_of(self.candidate)
        return ending if ending and ending.outcome is Outcome.ROLLED_BACK else None

    def noting(self, reason: str, message: str, warning: bool = False) -> Self:
        return replace(self, events=(*self.events, Event(reason, message, warning)))

    def handling(self, **requests: str | None) -> Self:
        return replace(self, handled=self.handled.model_copy(update=requests))

    def promoted(self, revision: str, why: str, now_s: float) -> Self:
        state = replace(self, stable=revision, candidate=None)
        state = state._ending(revision, Outcome.PROMOTED, why, now_s)
        return state.noting("Promoted", f"{revision} is stable: {why}")

    def rolled_back(self, revision: str, why: str, now_s: float) -> Self:
        state = self._ending(revision, Outcome.ROLLED_BACK, why, now_s)
        return state.noting("RolledBack", f"{revision} was rolled back: {why}", warning=True)

    def _ending(self, revision: str, outcome: Outcome, why: str, now_s: float) -> Self:
        """End the rollout. Its findings stay on show, without the sums behind them."""
        findings = self.analysis and self.analysis.model_copy(update={"ledger": ""})
        if revision == KERNEL:
            return replace(self, progress=None, analysis=None)
        history = [
            HistoryEntry(revision=revision, outcome=outcome, time=moment(now_s), message=why),
            *(entry for entry in self.history if entry.revision != revision),
        ]
        if len(history) > MAX_HISTORY:
            # However many candidates fail, it stays on record that the stable revision passed.
            history.remove(next(e for e in reversed(history) if e.revision != self.stable))
        return replace(self, progress=None, analysis=findings, history=tuple(history))
