"""Reads policies from YAML as people write it, and says what is wrong with a bad one."""

import difflib
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar, get_args

import yaml
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from dbsched_api import yaml_file
from dbsched_api.labels import GROUP
from dbsched_api.policy import SchedulingPolicy
from dbsched_api.scheduled_database import ScheduledDatabase

MAX_BYTES = yaml_file.MAX_BYTES
MAX_ERRORS = 20
"""Those that are spelt out: finding the line of one takes time in proportion to the file."""
KIND = "SchedulingPolicy"
TEAM_KIND = "ScheduledDatabase"

R = TypeVar("R", SchedulingPolicy, ScheduledDatabase)


class PolicyError(ValueError):
    """A policy cannot be used. Each line of the message names a field and the cause."""


def read_policies(data: bytes | str) -> list[SchedulingPolicy]:
    """Every policy in a file, of which there is at least one. Other kinds are passed over."""
    found = [each for each in _read(data, teams=False) if isinstance(each, SchedulingPolicy)]
    if not found:
        raise PolicyError(f"the file has no {KIND}")
    return found


def read_resources(data: bytes | str) -> list[SchedulingPolicy | ScheduledDatabase]:
    """Likewise, with the ScheduledDatabases."""
    if not (found := _read(data, teams=True)):
        raise PolicyError(f"the file has no {KIND}, and no {TEAM_KIND}")
    return found


def _read(data: bytes | str, teams: bool) -> list[SchedulingPolicy | ScheduledDatabase]:
    found: dict[tuple[str, str], SchedulingPolicy | ScheduledDatabase] = {}
    errors: list[str] = []
    try:
        for document, node in _objects(data):
            if len(errors) >= MAX_ERRORS:
                errors.append(f"{_line(node, ())}not checked from here on, after so many errors")
                break
            of_team = document.get("kind") == TEAM_KIND
            if of_team and not teams:
                continue
            try:
                each = (
                    parse(ScheduledDatabase, document, node)
                    if of_team
                    else parse_policy(document, node)
                )
            except PolicyError as error:
                errors += str(error).splitlines()
                continue
            kind = TEAM_KIND if of_team else "policy"
            name = each.metadata.full_name if of_team else each.metadata.name
            if found.setdefault((kind, name), each) is not each:
                errors.append(f"{_line(node, ())}a second {kind} is named {name}")
    except (yaml_file.Refused, yaml_file.NotYaml) as error:
        raise PolicyError(str(error)) from None
    if errors:
        raise PolicyError("\n".join(errors))
    return list(found.values())


def parse_policy(document: Mapping[str, Any], node: yaml.Node | None = None) -> SchedulingPolicy:
    return parse(SchedulingPolicy, document, node)


def parse(kind: type[R], document: Mapping[str, Any], node: yaml.Node | None = None) -> R:
    """One resource, without its status. `node` is where it was read from, for line numbers."""
    fields = _without_nulls({**document, "status": None})
    try:
        resource = kind.model_validate(fields, by_name=False)
    except ValidationError as error:
        # pydantic also calls a list too short when its only items were refused.
        details = [
            found
            for found in error.errors(include_url=False)
            if not (found["type"] == "too_short" and found["input"])
        ]
        lines = [
            f"{_line(node, found['loc'])}{_path(found['loc'])}{_cause(kind, found)}"
            for found in details[:MAX_ERRORS]
        ]
        if len(details) > MAX_ERRORS:
            lines.append(f"and {len(details) - MAX_ERRORS:,} more errors")
        raise PolicyError("\n".join(lines)) from None
    spec = resource.spec
    size = len(json.dumps(spec.wire(), separators=(",", ":"), ensure_ascii=False).encode())
    if size > spec.max_bytes:
        raise PolicyError(
            f"{_line(node, ('spec',))}spec: takes {size >> 10} KiB as JSON, and the limit is "
            f"{spec.max_bytes >> 10} KiB: use * in rules, or split it"
        )
    return resource


class _Loader(yaml_file.Loader):
    """Reads as kubectl does: dates are text, 1e-3 is a number and y is true."""

    bool_values = yaml_file.Loader.bool_values | {"y": True, "n": False}


_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)
for _tag, _pattern in (("bool", "[yYnN]$"), ("float", r"[-+]?(\.\d+|\d+(\.\d*)?)[eE][-+]?\d+$")):
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(_pattern), None)


def _objects(data: bytes | str) -> Iterator[tuple[Mapping[str, Any], yaml.Node]]:
    for document, root in yaml_file.documents(data, _Loader):
        found = [(document, root)]
        if isinstance(document, dict) and isinstance(items := document.get("items"), list):
            found = list(zip(items, _find(root, ("items",)).value, strict=False))
        for item, node in found:
            if item is not None and not isinstance(item, dict):
                raise PolicyError(f"{_line(node, ())}expected an object with apiVersion and kind")
            if item and _meant_as_policy(item):
                yield item, node


def _meant_as_policy(item: Mapping[str, Any]) -> bool:
    kind, version = item.get("kind"), item.get("apiVersion")
    return (
        not kind
        or kind in (KIND, TEAM_KIND)
        or (str(version).startswith(GROUP) and kind != "NodeSchedule")
    )


def _without_nulls(value: Any) -> Any:
    """The API server treats a field with nothing after its colon as absent."""
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return [_without_nulls(item) for item in value] if isinstance(value, list) else value


def _find(node: yaml.Node, location: Sequence[int | str]) -> yaml.Node:
    """The node at a location, or the nearest above it."""
    for part in location:
        children: dict[int | str, yaml.Node] = {}
        if isinstance(node, yaml.MappingNode):
            children = {key.value: value for key, value in node.value}
        elif isinstance(node, yaml.SequenceNode):
            children = dict(enumerate(node.value))
        if part not in children:
            break
        node = children[part]
    return node


def _line(node: yaml.Node | None, location: Sequence[int | str]) -> str:
    return f"line {_find(node, location).start_mark.line + 1}: " if node else ""


def _path(location: Sequence[int | str]) -> str:
    path = "".join(f"[{part}]" if isinstance(part, int) else f".{part:.80}" for part in location)
    return f"{path.removeprefix('.')}: " if path else ""


def _cause(kind: type[BaseModel], error: ErrorDetails) -> str:
    value, context = error["input"], error.get("ctx", {})
    shown = repr(value)[:80]
    match error["type"]:
        case "missing":
            return "is required"
        case "extra_forbidden" | "invalid_key":
            known = _fields_at(kind, error["loc"][:-1])
            hint = _suggestion(str(error["loc"][-1]), known)
            return f"unknown field{hint or '; the fields here are ' + ', '.join(known)}"
        case "enum" | "literal_error":
            choices = re.findall("'([^']*)'", context["expected"])
            if value is False and (off := {"Disabled", "disable"}.intersection(choices)):
                return f"YAML reads off as false; did you mean {off.pop()}?"
            return f"{shown} is not one of {', '.join(choices)}{_suggestion(str(value), choices)}"
        case "value_error":
            return f"{context['error']}" + ("" if isinstance(value, dict) else f", not {shown}")
        case "string_type" if isinstance(value, bool | int | float):
            return f"must be a string, but YAML reads it as {shown}: put it in quotes"
        case "string_pattern_mismatch":
            return f"{shown} is not valid in a Kubernetes label"
        case "too_long":
            return f"has {len(value)} items; the limit is {context['max_length']}"
        case "too_short":
            return "must not be empty"
        case "tuple_type":
            return f"must be a list, not {shown}"
        case "model_type" | "dict_type":
            return f"must be a mapping, not {shown}"
    return f"{error['msg'].removeprefix('Input ').removeprefix('String ')}, not {shown}"


def _suggestion(word: str, choices: Iterable[str]) -> str:
    by_lower = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(word[:80].lower(), by_lower, n=1)
    return f"; did you mean {by_lower[close[0]]}?" if close else ""


def _fields_at(model: type[BaseModel], location: Sequence[int | str]) -> list[str]:
    for part in location:
        for field in model.model_fields.values():
            if field.alias == part:
                model = next(_models_in(field.annotation))
    return [str(field.alias) for field in model.model_fields.values()]


def _models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _models_in(argument)
