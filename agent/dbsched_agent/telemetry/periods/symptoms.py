"""Whether a pod was slow in the last few seconds, and where the time went."""

from dbsched_agent.telemetry.periods.tally import Tally
from dbsched_api.classes import WorkClass
from dbsched_api.periods import ClassPeriod, Split, Symptom

LATE_SHARE = 0.03
FEWEST_LATE = 5
STALL_S = 1.0
"""A few operations that took this long, and most of their class's time, held up its clients."""
WAITING_CORES = 0.2
THROTTLED_SHARE = 0.25
SLEEP_OVER_WAIT = 3.0
TIMES_USUAL = 3.0
MEMORY = {False: 0.9, True: 0.995}
"""By whether it was slow: what is left of the usual share of late operations, after a judgement."""


class Symptoms:
    """Of one pod. A class without an SLO is judged against its own past."""

    def __init__(self) -> None:
        self._usual: dict[WorkClass, float] = {}
        self._was_held = False

    def judge(self, tally: Tally) -> tuple[WorkClass, Symptom] | None:
        """The most urgent class that was slow."""
        found = None
        # Those who waited for a lock are counted as they end, when its holder has gone.
        held, self._was_held = self._was_held or bool(tally.holders), bool(tally.holders)
        for work_class, seen in tally.classes().items():
            if (
                tally.holders
                and tally.stuck_s[work_class] >= 2 * STALL_S
                and work_class.latency_bound
            ):
                found = found or (work_class, Symptom.LOCK)
            elif self._was_slow(work_class, seen):
                found = found or (work_class, _symptom(seen.late_time or seen.time, tally, held))
        return found

    def _was_slow(self, work_class: WorkClass, seen: ClassPeriod) -> bool:
        if not (seen.slo_s or work_class.latency_bound):
            return False
        if seen.late is None or seen.operations is None:
            starved = seen.wait_cores >= max(seen.usage_cores, WAITING_CORES)
            return starved and work_class.latency_bound
        if not seen.operations:
            return False
        share = seen.late / seen.operations
        usual = 0.0 if seen.slo_s else self._usual.setdefault(work_class, share)
        slow = seen.late >= FEWEST_LATE and share >= LATE_SHARE + TIMES_USUAL * usual
        if seen.late_time and seen.late > 1 and usual < LATE_SHARE:
            least_s = max(STALL_S, 5 * (seen.slo_s or 0.0)) * seen.late
            slow |= seen.late_time.total_s >= max(least_s, seen.time.total_s / 2)
        self._usual[work_class] = MEMORY[slow] * usual + (1 - MEMORY[slow]) * share
        return slow


def _symptom(time: Split, tally: Tally, held: bool) -> Symptom:
    waited_s = time.run_queue_s + time.throttled_s
    waiting = Symptom.THROTTLED if tally.throttled_share >= THROTTLED_SHARE else Symptom.RUN_QUEUE
    # A client or a log writer that itself waits for a CPU looks like a sleep from here.
    other_s = time.other_s if time.other_s > SLEEP_OVER_WAIT * waited_s else 0.0
    parts = {waiting: waited_s, Symptom.CPU: time.cpu_s, Symptom.OTHER: other_s}
    # Transactions that wait for a CPU hold their rows for longer, and then queue for each other.
    convoy = not held and waited_s > max(time.cpu_s, other_s)
    parts[Symptom.LOCK] = 0.0 if convoy else time.lock_s
    return max(parts, key=parts.__getitem__)
