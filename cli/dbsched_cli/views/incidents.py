"""What `dbsched explain --since` prints."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from rich.console import Group, RenderableType

from dbsched_api.periods import MOST_SLOW, Period
from dbsched_cli.incidents import Incident, severity
from dbsched_cli.terminal import facts, heading, text
from dbsched_cli.units import count, duration

_SHOWN = 20


def render(
    pod: str, since_s: float, until_s: float, periods: Sequence[Period], found: Sequence[Incident]
) -> RenderableType:
    recorded_s = sum(max(min(p.end_s, until_s) - max(p.start_s, since_s), 0.0) for p in periods)
    span = f"{_moment(since_s)} to {_moment(until_s)} UTC; {duration(recorded_s)} is on record"
    worst = sorted(found, key=severity, reverse=True)[:_SHOWN]
    summary = count(len(found), "incident") if found else "It was not slow."
    if len(found) > _SHOWN:
        summary += f"; the worst {_SHOWN} are below, and --output json has all"
    if sum(each.slow is not None for each in periods) >= MOST_SLOW:
        summary += ". There were more before these; ask again with --until"
    shown = (part for each in found if each in worst for part in _incident(each))
    return Group(facts([("Pod", pod), ("From", span), ("Found", summary)]), *shown)


def headline(incident: Incident) -> str:
    """A few operations can be stuck while the p99 stays low."""
    if incident.p99_s is None or incident.p99_s < (incident.slo_s or 0.0):
        return f"{incident.work_class} was held up"
    slo = f", against {duration(incident.slo_s)}" if incident.slo_s else ""
    late = f"; {count(incident.late, 'operation')} late" if incident.late else ""
    return f"{incident.work_class} had a p99 of {duration(incident.p99_s)}{slo}{late}"


def _incident(each: Incident) -> Iterator[RenderableType]:
    yield heading(f"{_moment(each.start_s)} for {duration(each.duration_s)}: {headline(each)}")
    yield facts(
        [
            ("Cause", text(each.sentence)),
            ("Evidence", "\n".join(each.evidence)),
            ("Cure", each.cure),
        ]
    )


def _moment(time_s: float) -> str:
    return f"{datetime.fromtimestamp(time_s, UTC):%b %d %H:%M:%S}"
