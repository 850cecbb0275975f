"""A canary step on virtual time, whose agents report whatever a test says."""

from dbsched_api.analysis import AnalysisStatus
from dbsched_api.rollout import Analysis
from dbsched_api.schedule import Switchback
from dbsched_api.schedule_status import MAX_WINDOWS, Arm, ClassCounts, DatabaseCounts, Window
from dbsched_operator.analysis import Trial, judge, survey

START_S = 1_800_000_000


def work(kind="oltp", operations=1000, over_slo=0, **counts):
    fields = {"cpu_s": 8.0, "wait_s": 0.1} | counts
    return ClassCounts(work_class=kind, operations=operations, over_slo=over_slo, **fields)


def database(*classes, name="orders", role="primary", **counts):
    return DatabaseCounts(database=name, role=role, classes=classes or (work(),), **counts)


class Canary:
    """`report(node, on, elapsed_s)` gives a window's databases, or None for a silent node.

    `on` is whether the candidate is in force. Between calls to `judge` only JSON is kept.
    """

    def __init__(self, report, canaries=1, duration_s=240, watched=(), **settings):
        self.report, self.duration_s, self.watched = report, duration_s, watched
        self.settings = Analysis(**settings)
        self.canary = {f"canary-{number}": [] for number in range(canaries)}
        self.readings = lambda on, elapsed_s: {}
        self.interval_s = round(self.settings.interval.seconds)
        self.elapsed_s = -MAX_WINDOWS * self.interval_s
        self.status, self.seen = None, []
        while self.elapsed_s < 0:
            self._count_window()
        self.judge(START_S)

    def judge(self, now_s, on=False):
        # All that the canaries run is changed, and whatever has latency-bound work is waited for.
        rows = [row for each in self.canary.values() for w in each[-1:] for row in w.databases]
        entries = {row.database for row in rows}.difference(self.watched)
        urgent = {row.database for row in rows for c in row.classes if c.work_class.latency_bound}
        traffic = survey(self.canary, entries, entries & urgent, self.watched)
        trial = Trial(
            "new", START_S, self.duration_s, self.canary, traffic, self.settings, self.watched
        )
        status = judge(self.status, trial, self.readings(on, self.elapsed_s), now_s)
        self.status = AnalysisStatus.model_validate(status.wire())
        self.seen.append((status.verdict, status.reason))

    def run(self, seconds, judging=True):
        for _ in range(seconds // self.interval_s):
            on = self._count_window()
            if judging:
                self.judge(START_S + self.elapsed_s + self.interval_s / 4 + 2, on)
        return self.status

    def decide(self, limit_s=1800):
        """Run until there is a verdict, or the time is up."""
        while self.status.verdict == "Inconclusive" and self.elapsed_s < limit_s:
            self.run(self.interval_s)
        return self.status

    def _count_window(self):
        start_s = START_S + self.elapsed_s
        turn = Switchback(period_s=self.interval_s, seed=7).arm_at(start_s) is Arm.CANDIDATE
        on = self.status is not None and turn
        for node, windows in self.canary.items():
            if (databases := self.report(node, on, self.elapsed_s)) is not None:
                window = Window(
                    start_s=start_s,
                    length_s=self.interval_s,
                    arm=Arm.CANDIDATE if on else Arm.STABLE,
                    revision="new" if on else "old",
                    databases=databases,
                )
                windows[:] = [*windows, window][-MAX_WINDOWS:]
        self.elapsed_s += self.interval_s
        return on
