"""A shape that turns slow in mid-canary.

It is as late under one revision as under the other, so the switchback would see no harm, and could
see none that the candidate does behind it.
"""

from dbsched_agent.result import TickResult
from dbsched_api.schedule import Role


class RegressionWatch:
    def __init__(self) -> None:
        self._before_trial: set[tuple[str, str]] = set()
        """By pod uid and shape. They must not stand in the way of a rule that deals with them."""
        self._trial: str | None = None

    def see(self, result: TickResult) -> str | None:
        """Why the trial must be given up, if it must."""
        stable, trial = result.stable, result.trial
        if not (stable and result.candidate and trial and trial.role is not Role.SHADOW):
            self._trial = None
            return None
        regressed = {(uid, each) for uid, said in stable.reports.items() for each in said.regressed}
        if trial.trial != self._trial:
            self._trial, self._before_trial = trial.trial, regressed
        affected = {uid for uid, _ in regressed - self._before_trial} & result.candidate.enforced
        for pod in (each for each in stable.snapshot.pods if each.uid in affected):
            for work_class, slo_s in pod.slo_s.items():
                latency = pod.latency.get(work_class)
                if work_class.latency_bound and latency and latency.p99_s > slo_s:
                    return (
                        f"a statement of {pod.entry} turned slow during the canary, and "
                        f"{work_class} is over its SLO; see its Event ShapeRegressed, and retry"
                    )
        return None
