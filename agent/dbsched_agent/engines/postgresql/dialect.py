"""PostgreSQL's SQL, as far as a statement's shape and kind depend on it."""

import re
from functools import lru_cache, partial

from dbsched_agent.engines.statements.text import Dialect, Text

_TOKENS = re.compile(
    rb"""(?=["/'$\d-]|[eE]')(?:
      ("[^"]*+")                            # A name, which may hold anything, and stays.
    | (/\*.*?(?:\*/|\Z)|--[^\n]*+)          # A comment.
    | \b[eE]'(?:[^'\\]++|\\.)*+'? | '[^']*+'?
    | \$\d++ | (?<!\w)\$([A-Za-z_]\w*+|)\$.*?(?:\$\3\$|\Z)
    | \b\d[\w.]*+
    )""",
    re.DOTALL | re.VERBOSE,
)
_WRITES = re.compile(rb"\b(?:insert|update|delete|merge|share|create|alter|refresh|call|do|lock)\b")
_MAINTAINS = re.compile(rb"(?:vacuum|analy[sz]e|reindex|cluster|create (?:unique )?index)\b")
_SEARCHES = re.compile(rb"(?:select|with|execute|fetch)\b.*<[-=#+~%]>")

read = lru_cache(maxsize=128)(partial(Text, Dialect(_TOKENS, _WRITES, _MAINTAINS, _SEARCHES)))
