"""Matching a policy's rules against what is known of a piece of work."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple, Protocol

from dbsched_api.classes import CLASSES
from dbsched_api.database import Database, Rule

COMM_BYTES = 15
REMEMBERED_IDENTITIES = 1024

Matcher = Callable[[str], bool]
Matchers = Mapping[str, Callable[[str], Matcher]]
"""For each field of an `Identity`, what turns a pattern into a test of the name as it is shown."""


class Identity(NamedTuple):
    """Who is doing the work. None is unknown."""

    thread_name: str
    process_name: str
    user: str | None = None
    database: str | None = None
    application: str | None = None


class Text(Protocol):
    """What rules may ask about a statement."""

    @property
    def shape(self) -> str: ...
    @property
    def tags(self) -> Mapping[str, str]: ...


def fits(pattern: str, name: str) -> bool:
    """Whether a name fits a pattern in which only * is special. Takes linear time."""
    if "*" not in pattern:
        return pattern == name
    first, *middle, last = pattern.split("*")
    start, end = len(first), len(name) - len(last)
    if start > end or not (name.startswith(first) and name.endswith(last)):
        return False
    for part in middle:
        if (start := name.find(part, start, end)) < 0:
            return False
        start += len(part)
    return True


def truncated(pattern: str, limit_bytes: int, errors: str = "ignore") -> str:
    """The pattern for names of which only so many bytes are kept.

    What follows a * is never dropped for lying past the cut, or `*-export` would fit every long
    name.
    """
    head = pattern.partition("*")[0].encode()
    return head[:limit_bytes].decode(errors=errors) if len(head) >= limit_bytes else pattern


def _exactly(pattern: str) -> Matcher:
    return partial(fits, pattern)


def _in_any_case(pattern: str) -> Matcher:
    folded = pattern.casefold()
    return lambda name: fits(folded, name.casefold())


def _as_comm(pattern: str) -> Matcher:
    # The kernel cuts a name even in the middle of a character.
    return _exactly(truncated(pattern, COMM_BYTES, errors="replace"))


MATCHERS: Matchers = {
    "thread_name": _as_comm,
    "process_name": _as_comm,
    # Two users, or two databases, may differ in case alone.
    "user": _exactly,
    "database": _exactly,
    "application": _in_any_case,
}


def _fits_text(rule: Rule, text: Text) -> bool:
    if rule.query_id and rule.query_id != text.shape:
        return False
    wanted = (rule.tags or {}).items()
    return all(key in text.tags and fits(pattern, text.tags[key]) for key, pattern in wanted)


def why_classed(entry: Database, rule: Rule | None) -> str:
    """In words, for a statement that a rule has classed, or none."""
    if rule is None:
        return "that is its entry's class"
    return f"rule {entry.rules.index(rule) + 1} gives it its class"


class Rules:
    """Those of an entry's rules that `applies` to one kind of work."""

    def __init__(
        self,
        rules: Sequence[Rule],
        matched: set[int],
        matchers: Matchers = MATCHERS,
        applies: Callable[[Rule], bool] = lambda _: True,
    ) -> None:
        self._rules, self._matched = rules, matched
        self._conditions = {
            index: [
                (place, matchers[field](pattern))
                for place, field in enumerate(Identity._fields)
                if (pattern := getattr(rule, field))
            ]
            for index, rule in enumerate(rules)
            if applies(rule)
        }
        self._candidates: dict[Identity, list[tuple[int, bool]]] = {}

    def match(
        self, who: Identity, cpu_s: float | None = None, text: Text | None = None
    ) -> Rule | None:
        """Find the rule that classes this work, and add to `matched` each whose names fit it.

        A rule that may match, but asks about an unknown name, ends the search with no answer: it
        could be there to keep this work out of a later rule. For the same reason, a whole session
        gets no class that is less urgent than one that some of its statements may have.
        """
        least_urgent = len(CLASSES)
        for index, certain in self._may_match(who):
            rule = self._rules[index]
            limit = rule.cpu_time_over
            if rule.needs_sensor and not (text and _fits_text(rule, text)):
                least_urgent = least_urgent if text else min(least_urgent, rule.work_class.rank)
                continue
            # A limit on CPU time that nothing reaches is no mistake, so long as its names fit.
            if certain and (cpu_s is not None or not limit):
                self._matched.add(index)
            if not limit or (cpu_s or 0.0) > limit.seconds:
                return rule if certain and rule.work_class.rank <= least_urgent else None
        return None

    def _may_match(self, who: Identity) -> list[tuple[int, bool]]:
        """Each rule that no known name contradicts, and whether all that it asks about is known."""
        if who not in self._candidates:
            if len(self._candidates) >= REMEMBERED_IDENTITIES:
                self._candidates.clear()
            self._candidates[who] = [
                (index, all(who[place] is not None for place, _ in conditions))
                for index, conditions in self._conditions.items()
                if all((name := who[place]) is None or test(name) for place, test in conditions)
            ]
        return self._candidates[who]
