"""Failures that a person can act on. They end a command with a message, not a traceback."""

import difflib
from collections.abc import Collection


class Failure(Exception):
    """Its text names the cause and, where there is one, the cure."""


def listed(names: Collection[str], most: int = 8, of: int | None = None) -> str:
    """`of` is how many there are, if `names` has only some."""
    shown, more = ", ".join(sorted(names)[:most]), (of or len(names)) - most
    return f"{shown} and {more} more" if more > 0 else shown


def unknown(kind: str, name: str, known: Collection[str]) -> Failure:
    close = difflib.get_close_matches(name, known, n=1)
    if close:
        return Failure(f"there is no {kind} {name!r}; did you mean {close[0]!r}?")
    return Failure(f"there is no {kind} {name!r}; there are: {listed(known) or 'none'}")
