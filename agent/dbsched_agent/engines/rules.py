"""Matching a policy's rules against what is known of a piece of work."""

from collections.abc import Iterable
from typing import NamedTuple

from dbsched_api.database import Rule


class Identity(NamedTuple):
    """Who is doing the work. None is unknown."""

    thread_name: str
    process_name: str
    user: str | None = None
    database: str | None = None
    application: str | None = None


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


def first_match(rules: Iterable[Rule], who: Identity, cpu_s: float = 0.0) -> Rule | None:
    """The rule that classes this work, given the CPU time of its statement so far.

    A rule that may match, but asks about something unknown, ends the search with no answer: it
    could be there to keep this work out of a later rule.
    """
    for rule in rules:
        if rule.cpu_time_over and cpu_s <= rule.cpu_time_over.seconds:
            continue
        asked = [(getattr(rule, field), name) for field, name in who._asdict().items()]
        asked = [(pattern, name) for pattern, name in asked if pattern]
        if all(name is None or fits(pattern, name) for pattern, name in asked):
            return None if any(name is None for _, name in asked) else rule
    return None
