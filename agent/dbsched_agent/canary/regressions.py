"""A shape that turns slow in mid-canary.

It is as late under one revision as under the other, so the switchback would see no harm, and could
see none that the candidate does behind it.
"""

from math import inf

from dbsched_agent.result import RevisionResult, TickResult
from dbsched_api.schedule import Role

NEW_ROLE_S = 60.0
"""A server that has just changed its role gets other work, which its caches are not ready for."""


class RegressionWatch:
    def __init__(self) -> None:
        self._excused: set[tuple[str, str]] = set()
        """By pod uid and shape: those that came with a new role, or before the trial. They must not
        stand in the way of a rule that deals with them."""
        self._roles: dict[str, tuple[str | None, float]] = {}
        """By pod uid, the last that was known, and when it changed."""
        self._trial: str | None = None
        self._trial_began_s = -inf

    def see(self, result: TickResult) -> str | None:
        """Why the trial must be given up, if it must."""
        stable, trial = result.stable, result.trial
        if stable:
            self._follow_roles(stable)
        if not (stable and result.candidate and trial and trial.role is not Role.SHADOW):
            self._trial = None
            return None
        now_s = stable.snapshot.time_s
        if trial.trial != self._trial:
            self._trial, self._trial_began_s, self._excused = trial.trial, now_s, set()
        # It takes a while to be sure of a regression, so each goes by when it began.
        began_s = {
            (uid, shape): now_s - each.age_s
            for uid, said in stable.reports.items()
            for shape, each in said.regressed.items()
        }
        self._excused.update(key for key, at_s in began_s.items() if self._excuses(key[0], at_s))
        affected = {uid for uid, _ in began_s.keys() - self._excused} & result.candidate.enforced
        for pod in (each for each in stable.snapshot.pods if each.uid in affected):
            for work_class, slo_s in pod.slo_s.items():
                latency = pod.latency.get(work_class)
                if work_class.latency_bound and latency and latency.p99_s > slo_s:
                    return (
                        f"a statement of {pod.entry} turned slow during the canary, and "
                        f"{work_class} is over its SLO; see its Event ShapeRegressed, and retry"
                    )
        return None

    def _excuses(self, uid: str, began_s: float) -> bool:
        _, new_role_s = self._roles.get(uid, (None, -inf))
        return began_s <= max(self._trial_began_s, new_role_s + NEW_ROLE_S)

    def _follow_roles(self, stable: RevisionResult) -> None:
        now_s, roles = stable.snapshot.time_s, self._roles
        for uid, report in stable.reports.items():
            was, _ = roles.get(uid, (None, -inf))
            if (role := report.instance.role) not in (None, was):
                roles[uid] = role, now_s if was else -inf
        self._roles = {uid: each for uid, each in roles.items() if uid in stable.pods}
