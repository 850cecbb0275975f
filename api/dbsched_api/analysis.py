"""The judgement of a canary, as it stands in a policy's status."""

from enum import StrEnum

from pydantic import AwareDatetime, Field

from dbsched_api.base import Model
from dbsched_api.classes import WorkClass

MAX_FINDINGS = 16


class Verdict(StrEnum):
    """Members are listed from the worst to the best."""

    FAILED = "Failed"
    INCONCLUSIVE = "Inconclusive"
    PASSED = "Passed"


class Design(StrEnum):
    SWITCHBACK = "Switchback"
    CONTROLS = "Controls"


class Metric(StrEnum):
    SLO_VIOLATIONS = "SloViolations"
    RUN_QUEUE_WAIT = "RunQueueWait"
    STARVATION = "Starvation"
    REPLICATION_LAG = "ReplicationLag"
    RESTARTS = "Restarts"
    FAILED_PROBES = "FailedProbes"
    PROMETHEUS = "Prometheus"


class Finding(Model):
    """What one measure says about the candidate. Shares are fractions, and lag is in seconds."""

    metric: Metric
    """What was measured."""
    database: str | None = None
    """The entry."""
    role: str | None = None
    """primary, replica or job."""
    work_class: WorkClass | None = None
    """The class."""
    verdict: Verdict
    """Passed once the interval excludes the margin of harm."""
    stable: float | None = None
    """The measure under the stable revision."""
    effect: float | None = None
    """What the candidate is estimated to add to it. Above 0 is harm."""
    low: float | None = None
    """The lower end of the effect's interval."""
    high: float | None = None
    """The upper end of the effect's interval."""
    margin: float | None = None
    """The effect that has to be ruled out."""
    message: str
    """The same in words."""


class AnalysisStatus(Model):
    """The latest judgement of a canary."""

    verdict: Verdict
    """Failed if any finding is. Passed only if all are, on all the work, with no data missing."""
    reason: str
    """NoHarm, Harm, Collecting, Undecided, NoTraffic or NoData."""
    message: str
    """Why."""
    design: Design
    """Switchback: canary nodes alternate between the revisions. Controls appears only in a status
    that an earlier release wrote."""
    time: AwareDatetime
    """When this was judged."""
    findings: tuple[Finding, ...] = Field((), max_length=MAX_FINDINGS)
    """The worst first."""
    judged: tuple[str, ...] = ()
    """The work that has passed in this step, each as its entry, role and class."""
    ledger: str = ""
    """The sums behind the findings, packed, from which the operator carries on."""
