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

    def see(self, result: TickResult) -> str | None:
        """Why the trial must be given up, if it must."""
        stable, trial = result.stable, result.trial
        in_new_role = self._follow_roles(stable) if stable else set()
        if not (stable and result.candidate and trial and trial.role is not Role.SHADOW):
            self._trial = None
            return None
        regressed = {(uid, each) for uid, said in stable.reports.items() for each in said.regressed}
        if trial.trial != self._trial:
            self._trial, self._excused = trial.trial, set(regressed)
        self._excused.update(each for each in regressed if each[0] in in_new_role)
        affected = {uid for uid, _ in regressed - self._excused} & result.candidate.enforced
        for pod in (each for each in stable.snapshot.pods if each.uid in affected):
            for work_class, slo_s in pod.slo_s.items():
                latency = pod.latency.get(work_class)
                if work_class.latency_bound and latency and latency.p99_s > slo_s:
                    return (
                        f"a statement of {pod.entry} turned slow during the canary, and "
                        f"{work_class} is over its SLO; see its Event ShapeRegressed, and retry"
                    )
        return None

    def _follow_roles(self, stable: RevisionResult) -> set[str]:
        """Returns the pods whose role has lately changed."""
        now_s, roles = stable.snapshot.time_s, self._roles
        for uid, report in stable.reports.items():
            was, _ = roles.get(uid, (None, -inf))
            if (role := report.instance.role) not in (None, was):
                roles[uid] = role, now_s if was else -inf
        self._roles = {uid: each for uid, each in roles.items() if uid in stable.pods}
        return {uid for uid, (_, since_s) in self._roles.items() if now_s - since_s < NEW_ROLE_S}
