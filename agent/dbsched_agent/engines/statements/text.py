"""What a statement's text says of it. The text itself goes no further."""

import hashlib
import re
from functools import cached_property
from typing import NamedTuple
from urllib.parse import unquote

KEPT_TAGS = ("application", "route", "controller", "action", "job")
TAG_CHARACTERS = 64

_LISTS = re.compile(rb"\?[?\s,-]*+(?:\)\s?,\s?\(\?[?\s,-]*+)*+")
_LAST_COMMENT = re.compile(rb"(/\*(?:(?!/\*).)*\*/|--[^\n]*+)[\s;]*+\Z", re.DOTALL)
# sqlcommenter writes key='value', and marginalia key:value.
_TAG = re.compile(r"(?<![\w.%-])([\w.%-]++)\s*+(?:='((?:[^'\\]|\\.)*+)'|[:=]\s*+([^,]*+))")


class Dialect(NamedTuple):
    tokens: re.Pattern[bytes]
    """Quoted names in its first group, comments in its second, and constants in neither."""
    writes: re.Pattern[bytes]
    """Like the rest, it is tried on a statement in lower case and without its constants."""
    maintains: re.Pattern[bytes]
    searches: re.Pattern[bytes]


class Text:
    def __init__(self, dialect: Dialect, head: bytes, tail: bytes, query_id: int | str) -> None:
        """`query_id` is the server's own name for the shape, if it has one."""
        self._dialect, self._head, self._tail = dialect, head, tail
        words = dialect.tokens.sub(rb"\1?", head).lower().split()
        bare = _LISTS.sub(b"?", b" ".join(words)).replace(b" ?", b"?").replace(b"-?", b"?")
        bare = bare.lstrip(b"?( ").rstrip(b"?; ")
        own_id = int.from_bytes(hashlib.blake2b(bare, digest_size=8).digest(), signed=True)
        self.shape = str(query_id or own_id)
        self.maintains = bool(dialect.maintains.match(bare))
        self.may_write = self.maintains or bool(dialect.writes.search(bare))
        self.searches = bool(dialect.searches.match(bare))
        self.replicates = bare.startswith(b"start_replication")

    @cached_property
    def kept_tags(self) -> tuple[tuple[str, str], ...]:
        """Other tags may hold anything, such as a trace's id or a customer's."""
        return tuple(
            (key, self.tags[key][:TAG_CHARACTERS]) for key in KEPT_TAGS if key in self.tags
        )

    @cached_property
    def tags(self) -> dict[str, str]:
        comments = [match[2] for match in self._dialect.tokens.finditer(self._head) if match[2]]
        comments += _LAST_COMMENT.findall(self._tail)
        texts = (each.lstrip(b"/*#-").removesuffix(b"*/") for each in comments)
        return {
            unquote(key): unquote(quoted.replace("\\'", "'")) or plain.strip()
            for text in texts
            for key, quoted, plain in _TAG.findall(text.decode(errors="replace"))
        }
