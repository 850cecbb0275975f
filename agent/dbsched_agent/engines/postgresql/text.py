"""What a statement's text says of it. The text itself goes no further."""

import hashlib
import re
from functools import cached_property, lru_cache
from urllib.parse import unquote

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
_LISTS = re.compile(rb"\?[?\s,-]*+(?:\)\s?,\s?\(\?[?\s,-]*+)*+")
_LAST_COMMENT = re.compile(rb"(/\*(?:(?!/\*).)*\*/|--[^\n]*+)[\s;]*+\Z", re.DOTALL)
# sqlcommenter writes key='value', and marginalia key:value.
_TAG = re.compile(r"(?<![\w.%-])([\w.%-]++)\s*+(?:='((?:[^'\\]|\\.)*+)'|[:=]\s*+([^,]*+))")
_WRITES = re.compile(rb"\b(?:insert|update|delete|merge|share|create|alter|refresh|call|do|lock)\b")
_MAINTAINS = re.compile(rb"(?:vacuum|analy[sz]e|reindex|cluster|create (?:unique )?index)\b")
_SEARCHES = re.compile(rb"(?:select|with|execute|fetch)\b.*<[-=#+~%]>")


class Text:
    def __init__(self, head: bytes, tail: bytes, query_id: int) -> None:
        self._head, self._tail = head, tail
        words = _TOKENS.sub(rb"\1?", head).lower().split()
        bare = _LISTS.sub(b"?", b" ".join(words)).replace(b" ?", b"?").replace(b"-?", b"?")
        bare = bare.lstrip(b"?( ").rstrip(b"?; ")
        own_id = int.from_bytes(hashlib.blake2b(bare, digest_size=8).digest(), signed=True)
        self.shape = str(query_id or own_id)
        self.maintains = bool(_MAINTAINS.match(bare))
        self.may_write = self.maintains or bool(_WRITES.search(bare))
        self.searches = bool(_SEARCHES.match(bare))
        self.replicates = bare.startswith(b"start_replication")

    @cached_property
    def tags(self) -> dict[str, str]:
        comments = [match[2] for match in _TOKENS.finditer(self._head) if match[2]]
        comments += _LAST_COMMENT.findall(self._tail)
        texts = (each[2:].removesuffix(b"*/").decode(errors="replace") for each in comments)
        return {
            unquote(key): unquote(quoted.replace("\\'", "'")) or plain.strip()
            for text in texts
            for key, quoted, plain in _TAG.findall(text)
        }


read = lru_cache(maxsize=128)(Text)
