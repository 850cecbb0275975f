"""Reads YAML in time and memory that grow no faster than the file, whatever its aliases say."""

import json
import re
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from yaml.composer import Composer, ComposerError
from yaml.constructor import ConstructorError, SafeConstructor
from yaml.cyaml import CParser  # type: ignore[attr-defined]
from yaml.resolver import Resolver

MAX_BYTES = 4 << 20
MAX_VALUES = 200_000
MAX_DEPTH = 100
"""All three hold for the whole file, with its aliases expanded."""
_SIZE = f"{MAX_BYTES >> 20} MiB"
_MAX_DIGITS = 400
"""Converting a longer number takes quadratic time."""
_ESCAPES = re.compile(r"\\\\|(\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2})")
_NUMBERS = ("tag:yaml.org,2002:int", "tag:yaml.org,2002:float")


class Refused(ValueError):
    """It may be valid YAML, but it is over a limit or ambiguous."""


class NotYaml(ValueError):
    def __init__(self, what: str, line: int | None = None) -> None:
        self.where, self.what = f"line {line}: " if line else "", what
        super().__init__(f"{self.where}not valid YAML: {what}")


class _Extent(NamedTuple):
    values: int
    characters: int
    depth: int


class Loader(Composer, CParser, SafeConstructor, Resolver):
    """libyaml's parser, with Python's composer: libyaml's own would overflow the stack."""

    def __init__(self, data: bytes | str) -> None:
        CParser.__init__(self, data)
        for part in (Composer, SafeConstructor, Resolver):
            part.__init__(self)
        self._values = self._characters = self._depth = self._deepest = 0
        self._anchored: dict[yaml.Node, _Extent] = {}

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        event: Any = self.peek_event()
        if isinstance(event, yaml.AliasEvent):
            node = super().compose_node(parent, index)
            if node not in self._anchored:
                raise _refused(event, f"too large: the anchor {event.anchor} contains itself")
            self._count(event, *self._anchored[node])
            return node
        values, characters, deepest = self._values, self._characters, self._deepest
        self._deepest = 0
        self._count(event, 1, len(getattr(event, "value", "")), 1)
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        if event.anchor:
            self._anchored[node] = _Extent(
                self._values - values, self._characters - characters, self._deepest - self._depth
            )
        self._deepest = max(self._deepest, deepest)
        _check(node)
        return node

    def _count(self, event: Any, values: int, characters: int, depth: int) -> None:
        self._values += values
        self._characters += characters
        self._deepest = max(self._deepest, self._depth + depth)
        if self._deepest > MAX_DEPTH:
            problem = f"it is nested more than {MAX_DEPTH} deep"
            raise ComposerError(problem=problem, problem_mark=event.start_mark)
        if self._values > MAX_VALUES or self._characters > MAX_BYTES:
            limit = f"{MAX_VALUES:,} values" if self._values > MAX_VALUES else _SIZE
            raise _refused(event, f"too large: the limit is {limit}, with aliases expanded")


def _refused(at: Any, why: str) -> Refused:
    return Refused(f"line {at.start_mark.line + 1}: {why}")


def _check(node: yaml.Node) -> None:
    """YAML parsers silently keep the last of a key that is given twice."""
    if isinstance(node, yaml.MappingNode):
        seen = set()
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
            if key.value in seen:
                raise _refused(key, f"{key.value:.80} is given twice")
            seen.add(key.value)
    elif node.tag in _NUMBERS and len(node.value) > _MAX_DIGITS:
        raise _refused(node, f"a number may have {_MAX_DIGITS} digits; if it is text, quote it")


def documents(data: bytes | str, kind: type[Loader] = Loader) -> list[tuple[Any, yaml.Node]]:
    """Each with its node, for line numbers. Raises `Refused` or `NotYaml`."""
    if len(data) > MAX_BYTES:
        raise Refused(f"the file is too large: the limit is {_SIZE}")
    try:
        text = data if isinstance(data, str) else data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        raise NotYaml("save it as UTF-8", error.object.count(b"\n", 0, error.start) + 1) from None
    if text.lstrip().startswith("{"):
        # JSON escapes an emoji as a surrogate pair, which libyaml refuses.
        text = _ESCAPES.sub(lambda at: json.loads(f'"{at[1]}"') if at[1] else at[0], text)
    try:
        # All is composed first, so that a file over a limit costs no more than that.
        roots = list(yaml.compose_all(text, kind))  # type: ignore[arg-type]
        return [(_construct(root, kind), root) for root in roots]
    except yaml.YAMLError as error:
        raise _not_yaml(error, text) from None


def _construct(root: yaml.Node, kind: type[Loader]) -> Any:
    try:
        return kind("").construct_document(root)
    except (ValueError, LookupError, AttributeError, OverflowError) as error:
        problem = f"a value is not of its tag's type: {error!s:.200}"
        raise ConstructorError(problem=problem, problem_mark=root.start_mark) from None


def _not_yaml(error: yaml.YAMLError, text: str) -> NotYaml:
    if not (isinstance(error, yaml.MarkedYAMLError) and (mark := error.problem_mark)):
        return NotYaml(" ".join(str(error).split()))
    what = f"{error.problem!s:.300}".replace(
        "character that", f"character {text[mark.index : mark.index + 1]!r} that"
    )
    # It comes with text pasted from a page, looks like a space, and upsets a later line.
    before, found, _ = text.partition("\N{NO-BREAK SPACE}")
    hint = f"; line {len(f'{before}.'.splitlines())} has a no-break space" if found else ""
    # libyaml puts the end of a file on a line after its last.
    return NotYaml(what + hint, min(mark.line, text.count("\n")) + 1)


def read_mapping(path: Path) -> dict[Any, Any]:
    """A file's one document, empty if it has none. Raises a ValueError that names the file."""
    try:
        with path.open("rb") as stream:  # It may be a pipe or a device, which has no end.
            data = stream.read(MAX_BYTES + 1)
        found = [each for each, _ in documents(data) if each is not None] or [{}]
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None
    except Refused as error:
        raise ValueError(f"{path}: {error}") from None
    except NotYaml as error:
        raise ValueError(f"{path} is not YAML: {error.where}{error.what}") from None
    if len(found) > 1 or not isinstance(found[0], dict):
        raise ValueError(f"{path} must hold a mapping, and nothing else")
    return found[0]
