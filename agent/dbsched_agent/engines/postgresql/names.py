"""A rule's names, as PostgreSQL would show them."""

import re

from dbsched_agent.engines import rules
from dbsched_agent.engines.rules import Matcher, Matchers, fits, truncated

NAME_BYTES = 63

_UNPRINTABLE = re.compile(rb"[^ -~]")
_ESCAPE = re.compile(rb"\\x([0-9a-f]{2})")
_AS_LATIN_1 = {0xDC00 + byte: byte for byte in range(0x80, 0x100)}


def _identifier(pattern: str) -> Matcher:
    shown = truncated(pattern, NAME_BYTES)
    return lambda name: fits(shown, name)


def _application(pattern: str) -> Matcher:
    r"""A byte that is not printable ASCII shows as `?` up to PostgreSQL 15, and then as `\xc3`."""
    sent = truncated(pattern, NAME_BYTES).encode()
    masked = _UNPRINTABLE.sub(b"?", sent).decode()
    escaped = _UNPRINTABLE.sub(lambda byte: rb"\x%02x" % ord(byte[0]), sent).decode()
    spellings = {_folded(masked), _folded(truncated(escaped, NAME_BYTES))}
    return lambda name: any(fits(spelling, _folded(name)) for spelling in spellings)


def _folded(shown: str) -> str:
    if "\\x" in shown:
        sent = _ESCAPE.sub(lambda escape: bytes([int(escape[1], 16)]), shown.encode())
        shown = sent.decode(errors="surrogateescape").translate(_AS_LATIN_1)
    return shown.casefold()


MATCHERS: Matchers = {
    **rules.MATCHERS,
    "user": _identifier,
    "database": _identifier,
    "application": _application,
}
