"""Judges, from where a database's time went, whether Enforce can help it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from enum import StrEnum

from dbsched_api.classes import CLASSES, WorkClass
from dbsched_cli.errors import listed
from dbsched_cli.report.history import Amount, Bin, total
from dbsched_cli.units import percent

_NOTABLE = 0.05
"""Of all its time. A smaller wait is not worth a privileged agent."""
_PEAK = 0.2
"""In one bin, as during a nightly job."""
_BUSY_CORES = 0.02


class Outlook(StrEnum):
    HELPS = "Enforce is likely to help"
    ENFORCED = "Enforced"
    YIELDS = "This work gives way"
    RAISE_LIMIT = "Raise its CPU limit first"
    INCOMPLETE = "List its neighbours in the policy"
    NO_HELP = "dbsched will not help"
    UNKNOWN = "Too little is known"


@dataclass(frozen=True, slots=True)
class Time:
    """Seconds, summed over the tasks of some classes. None was not measured."""

    running_s: float | None
    cpu_wait_s: float | None
    """With the time spent throttled, which the kernel does not count apart for a task."""
    lock_wait_s: float | None
    io_wait_s: float | None

    @classmethod
    def of(cls, bins: Collection[Bin], classes: Collection[WorkClass]) -> "Time":
        amounts = (Amount.RUNNING, Amount.CPU_WAIT, Amount.LOCK_WAIT, Amount.IO_WAIT)
        return cls(*(total(bins, amount, classes) for amount in amounts))

    @property
    def all_s(self) -> float:
        parts = (self.running_s, self.cpu_wait_s, self.lock_wait_s, self.io_wait_s)
        return sum(part or 0.0 for part in parts)

    def share(self, part_s: float | None) -> float:
        return (part_s or 0.0) / self.all_s if self.all_s else 0.0


@dataclass(frozen=True, slots=True)
class Advice:
    outlook: Outlook
    why: str
    prediction: str | None = None


def present_classes(bins: Collection[Bin]) -> list[WorkClass]:
    return [kind for kind in CLASSES if total(bins, Amount.RUNNING, [kind]) is not None]


def judged_classes(bins: Collection[Bin]) -> list[WorkClass]:
    """Those that someone waits for, or else the most urgent that there is."""
    present = present_classes(bins)
    return [kind for kind in present if kind.latency_bound] or present[:1]


def share_of_time(bins: Collection[Bin], amount: Amount) -> float:
    watched_s = total(bins, Amount.WATCHED)
    return min((total(bins, amount) or 0.0) / watched_s, 1.0) if watched_s else 0.0


def violation_share(bins: Collection[Bin], classes: Collection[WorkClass]) -> float | None:
    """Only over classes that have an SLO."""
    judged = [kind for kind in classes if total(bins, Amount.VIOLATIONS, [kind]) is not None]
    operations = total(bins, Amount.OPERATIONS, judged)
    return (
        min((total(bins, Amount.VIOLATIONS, judged) or 0.0) / operations, 1) if operations else None
    )


def advise(
    bins: Sequence[Bin],
    others: Sequence[Bin],
    unlisted: Collection[str] = (),
    taking_turns: bool = False,
) -> Advice:
    """`bins` are in order of time. `others` are those of every other database, which are all that
    CPU can be taken from. `unlisted` are the busy pods beside it that no entry selects.
    A database that is `taking_turns` with the kernel, by `measureGain`, is enforced even so."""
    classes = judged_classes(bins)
    time, work = Time.of(bins, classes), f"{' and '.join(classes) or 'its'} work"
    cpu, locks, io = map(time.share, (time.cpu_wait_s, time.lock_wait_s, time.io_wait_s))
    busy = [each for each in bins if _is_busy([each], classes)]
    if not busy:
        return Advice(Outlook.UNKNOWN, f"There was almost no {work}. Report on a busier time.")
    if time.cpu_wait_s is None:
        return Advice(Outlook.UNKNOWN, "Its nodes' kernels do not account for run-queue wait.")
    peak = max((each := Time.of([one], classes)).share(each.cpu_wait_s) for one in busy)
    waits = f"Its {work} spent {percent(cpu)} of its time waiting for a CPU"
    waits += f", and {percent(peak)} at worst." if peak > 1.5 * cpu else "."

    lesser = [kind for kind in CLASSES if kind.rank > classes[-1].rank]
    rivals = _is_busy(bins, lesser) or _is_busy(others, [*classes, *lesser])
    holders = Time.of(bins, lesser)
    contended = cpu >= _NOTABLE or peak >= _PEAK
    throttled_s = total(bins, Amount.THROTTLED) or 0.0
    limited = share_of_time(bins, Amount.LIMIT_BOUND) >= _NOTABLE or (
        throttled_s >= time.cpu_wait_s / 4 and not _is_busy(bins, lesser)
    )
    if not classes[0].latency_bound and _is_busy(others, CLASSES[: classes[0].rank]):
        why = "Under Enforce it yields to more urgent work on its nodes, down to its floor."
        return Advice(Outlook.YIELDS, f"{waits} {why}")
    if contended and limited:
        why = "Its own CPU limit throttles it, and no priority cures that."
        return Advice(Outlook.RAISE_LIMIT, f"{waits} {why} Raise the limit, or allow raiseLimit.")
    if share_of_time(bins[-1:], Amount.ENFORCED) >= (0.25 if taking_turns else 0.9):
        return Advice(Outlook.ENFORCED, waits)
    if contended and rivals and not total([*bins, *others], Amount.WOULD_CHANGE):
        why = (
            "dbsched found nothing to change, so the CPU goes to work that the policy "
            "does not select. Set otherPods, or add the entries that dbsched doctor prints."
        )
        return Advice(Outlook.INCOMPLETE, f"{waits} {why}")
    if contended and rivals:
        ceiling = f"Enforce could save at most {percent(cpu)} of the time that {work} takes"
        would = percent(share_of_time(bins, Amount.WOULD_CHANGE))
        return Advice(
            Outlook.HELPS,
            f"{waits} The policy also selects work that could give way to it.",
            f"{ceiling}, and {percent(peak)} at the worst moment, by removing every CPU wait. "
            f"The plan held a setting for it {would} of the time.",
        )
    if locks >= _NOTABLE and holders.share(holders.cpu_wait_s) >= _PEAK:
        return Advice(
            Outlook.HELPS,
            f"Its {work} spent {percent(locks)} of its time waiting for locks, while less urgent "
            "sessions waited for a CPU. If they hold those locks, priority inheritance helps.",
            f"Enforce could save at most {percent(locks)} of the time that {work} takes.",
        )
    if contended and unlisted:
        why = f"The CPU went to {listed(unlisted)}, which the policy does not select."
        return Advice(
            Outlook.INCOMPLETE,
            f"{waits} {why} Set otherPods, or add the entries that dbsched doctor prints.",
        )
    if contended:
        why = "No other work in the policy could give way. Set otherPods, or add CPUs."
        return Advice(Outlook.NO_HELP, f"{waits} {why}")
    if max(locks, io) >= _NOTABLE:
        cause = "locks" if locks > io else "I/O"
        why = f"It loses {percent(max(locks, io))} to {cause}, which no CPU priority shortens."
        return Advice(Outlook.NO_HELP, f"{waits} {why}")
    return Advice(Outlook.NO_HELP, f"{waits} There is next to nothing to win back.")


def _is_busy(bins: Sequence[Bin], classes: Collection[WorkClass]) -> bool:
    """Whether these classes had real work in any one bin."""
    return any(
        Time.of([each], classes).all_s > _BUSY_CORES * each.get((Amount.WATCHED, None), 0.0)
        for each in bins
    )
