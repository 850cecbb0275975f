"""The judgement of a canary, as it stands in a policy's status."""

from enum import StrEnum

from pydantic import Field

from dbsched_api.base import Model
from dbsched_api.classes import WorkClass

MAX_FINDINGS = 16


class Verdict(StrEnum):
    PASSED = "Passed"
    FAILED = "Failed"
    INCONCLUSIVE = "Inconclusive"


class Finding(Model):
    """What one measure says about the candidate."""

    metric: str
    """What was measured."""
    database: str | None = None
    """The entry."""
    role: str | None = None
    """primary or replica."""
    work_class: WorkClass | None = None
    """The class."""
    verdict: Verdict
    """Passed once the interval excludes the margin of harm."""
    effect: float | None = None
    """The estimated change against the stable revision, as a fraction. Above 0 is harm."""
    low: float | None = None
    """The lower end of its interval."""
    high: float | None = None
    """The upper end of its interval."""
    message: str = ""
    """The same in words."""


class AnalysisStatus(Model):
    """The latest judgement of a canary."""

    verdict: Verdict
    """Failed if any finding is, and Passed only if all are."""
    message: str
    """Why."""
    findings: tuple[Finding, ...] = Field((), max_length=MAX_FINDINGS)
    """The worst first."""
