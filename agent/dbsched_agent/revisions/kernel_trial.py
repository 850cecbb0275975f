"""The switchback that `measureGain` asks for: a canary whose candidate is the kernel alone.

So it has a canary's windows, and the same check for gross harm ends it.
"""

from datetime import UTC, datetime

from dbsched_api.database import Mode
from dbsched_api.revision import KERNEL, Resolved
from dbsched_api.schedule import Candidate, Role, ScheduleSpec, Switchback


def kernel_trial(spec: ScheduleSpec, time_s: float) -> Candidate | None:
    """The one that is due at this Unix time, if any. Every node gives the same answer."""
    if spec.measure_gain is None:
        return None
    start_s, end_s = spec.measure_gain.span_s(time_s, spec.window_s)
    entries = spec.stable.databases
    if not (start_s <= time_s < end_s and any(each.mode is Mode.ENFORCE for each in entries)):
        return None
    watched = (each.model_copy(update={"mode": Mode.SHADOW.capped(each.mode)}) for each in entries)
    return Candidate(
        policy=Resolved(revision=KERNEL, databases=tuple(watched)),
        role=Role.CANARY,
        trial=f"gain-{start_s}",
        lease_until=datetime.fromtimestamp(end_s, UTC),
        switchback=Switchback(period_s=spec.window_s, seed=start_s),
    )
