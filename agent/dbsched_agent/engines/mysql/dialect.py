"""MySQL's SQL, as far as a statement's shape and kind depend on it."""

import re
from functools import lru_cache, partial

from dbsched_agent.engines.statements.text import Dialect, Text

_TOKENS = re.compile(
    rb"""(?=[`"/'\#\d-])(?:
      (`[^`]*+`)                                   # A name, which may hold anything, and stays.
    | (/\*.*?(?:\*/|\Z)|(?:--\s|\#)[^\n]*+)        # A comment.
    | '(?:[^'\\]++|\\.)*+'? | "(?:[^"\\]++|\\.)*+"?
    | \b\d[\w.]*+
    )""",
    re.DOTALL | re.VERBOSE,
)
_WRITES = re.compile(rb"^(?!select|with)|\b(?:insert|update|delete|replace|share|into)\b(?!\()")
_MAINTAINS = re.compile(
    rb"(?:(?:optimize|analyze|check|checksum|repair) (?:\w+ )?tables?|create (?:\w+ )?index)\b"
)
_SEARCHES = re.compile(rb"(?:select|with)\b.*\bvec_distance\w*\(")

read = lru_cache(maxsize=128)(partial(Text, Dialect(_TOKENS, _WRITES, _MAINTAINS, _SEARCHES)))
