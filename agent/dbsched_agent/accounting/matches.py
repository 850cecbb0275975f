"""Which rules have matched on this node. It outlasts pods and revisions, which views do not."""

from collections import Counter
from collections.abc import Mapping
from math import inf

from dbsched_agent.result import TickResult
from dbsched_api.database import Database
from dbsched_api.schedule_status import UNMATCHED_AFTER_S, RuleMatches

PERIOD_S = 2.0
LONGEST_GAP_S = 60.0


class RuleTracker:
    def __init__(self) -> None:
        self._matched: set[tuple[str, str]] = set()
        """Each as its entry's name and its key."""
        self._watched_s = Counter[tuple[str, str]]()
        self._tried: Mapping[str, Database] = {}
        """Each entry as last tried. Canaries are chosen by what it matched while in shadow."""
        self._updated_s = inf

    def update(self, result: TickResult, now_s: float) -> None:
        if 0 <= (gap_s := now_s - self._updated_s) < PERIOD_S or not result.inputs.spec:
            return
        self._updated_s = now_s
        stable = result.inputs.spec.whole_stable.databases
        trials = filter(None, (result.trial, *result.teams.trials.values()))
        tried = {**self._tried, **{e.name: e for trial in trials for e in trial.policy.databases}}
        self._tried = {entry.name: tried[entry.name] for entry in stable if entry.name in tried}
        watched = set()
        for decided in result.decisions:
            for uid, report in decided.reports.items():
                if (entry := decided.pods[uid].entry).rules:
                    keys = [(entry.name, rule.key) for rule in entry.rules]
                    watched.update(keys)
                    self._matched.update(keys[index] for index in report.matched_rules)
        self._watched_s.update(dict.fromkeys(watched, round(min(max(gap_s, 0), LONGEST_GAP_S))))
        known = {(e.name, rule.key) for e in (*stable, *self._tried.values()) for rule in e.rules}
        self._matched &= known
        for gone in self._watched_s.keys() - known:
            del self._watched_s[gone]

    def report(self) -> tuple[RuleMatches, ...]:
        by_entry: dict[str, tuple[list[str], list[str]]] = {}
        for (name, key), watched_s in sorted(self._watched_s.items()):
            matched, unmatched = by_entry.setdefault(name, ([], []))
            if (name, key) in self._matched:
                matched.append(key)
            elif watched_s >= UNMATCHED_AFTER_S:
                unmatched.append(key)
        return tuple(
            RuleMatches(database=name, matched=tuple(matched), unmatched=tuple(unmatched))
            for name, (matched, unmatched) in by_entry.items()
        )
