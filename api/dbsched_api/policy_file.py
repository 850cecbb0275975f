"""Reads policies from YAML as people write it, and says what is wrong with a bad one."""

import difflib
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, get_args

import yaml
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from dbsched_api.labels import GROUP
from dbsched_api.policy import MAX_SPEC_BYTES, SchedulingPolicy

MAX_BYTES = 4 << 20
MAX_VALUES = 200_000
"""After aliases are expanded, which can make a short file stand for a huge one."""
KIND = "SchedulingPolicy"


class PolicyError(ValueError):
    """A policy cannot be used. Each line of the message names a field and the cause."""


def read_policies(data: bytes | str) -> list[SchedulingPolicy]:
    """Every policy in a file, of which there is at least one. Other kinds are passed over."""
    if len(data) > MAX_BYTES:
        raise PolicyError(f"the file is too large: the limit is {MAX_BYTES >> 20} MiB")
    policies: list[SchedulingPolicy] = []
    errors = []
    try:
        for document, node in _objects(data):
            try:
                policy = parse_policy(document, node)
            except PolicyError as error:
                errors.append(str(error))
                continue
            if any(policy.metadata.name == other.metadata.name for other in policies):
                errors.append(f"{_line(node, ())}a second policy is named {policy.metadata.name}")
            policies.append(policy)
    except yaml.MarkedYAMLError as error:
        raise PolicyError(_syntax(error)) from error
    except (yaml.YAMLError, RecursionError) as error:
        raise PolicyError(f"not valid YAML: {' '.join(str(error).split())}") from error
    if errors or not policies:
        raise PolicyError("\n".join(errors) or f"the file has no {KIND}")
    return policies


def parse_policy(document: Mapping[str, Any], node: yaml.Node | None = None) -> SchedulingPolicy:
    """One policy, without its status. `node` is where it was read from, for line numbers."""
    fields = _without_nulls({**document, "status": None})
    try:
        policy = SchedulingPolicy.model_validate(fields, by_name=False)
    except ValidationError as error:
        details = error.errors()
        lines = (
            f"{_line(node, found['loc'])}{_path(found['loc'])}{_cause(found)}"
            for found in details
            # pydantic also calls a list too short when its only items were refused.
            if not (found["type"] == "too_short" and found["input"])
        )
        raise PolicyError("\n".join(lines)) from None
    # CEL cannot measure an object, so the API server leaves this limit to the operator.
    size = len(json.dumps(policy.spec.wire(), separators=(",", ":"), ensure_ascii=False).encode())
    if size > MAX_SPEC_BYTES:
        raise PolicyError(
            f"{_line(node, ('spec',))}spec: takes {size >> 10} KiB as JSON, and the limit is "
            f"{MAX_SPEC_BYTES >> 10} KiB: use * in rules, or split the policy by nodeSelector"
        )
    return policy


class _Loader(yaml.SafeLoader):
    """Reads as kubectl does: dates are text, 1e-3 is a number, y is true, JSON may have tabs."""

    bool_values = yaml.SafeLoader.bool_values | {"y": True, "n": False}

    def scan_to_next_token(self) -> None:
        super().scan_to_next_token()
        while self.flow_level and self.peek() == "\t":
            self.forward()
            super().scan_to_next_token()


_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)
for _tag, _pattern in (("bool", "[yYnN]$"), ("float", r"[-+]?(\.\d+|\d+(\.\d*)?)[eE][-+]?\d+$")):
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(_pattern), None)


def _syntax(error: yaml.MarkedYAMLError) -> str:
    if (mark := error.problem_mark) is None:
        return f"not valid YAML: {error.problem}"
    # It comes with text pasted from a page, looks like a space, and upsets a later line.
    before, found, _ = (mark.buffer or "").partition("\N{NO-BREAK SPACE}")
    hint = f"; line {len(f'{before}.'.splitlines())} has a no-break space" if found else ""
    return f"line {mark.line + 1}: not valid YAML: {error.problem}{hint}"


def _objects(data: bytes | str) -> Iterator[tuple[Mapping[str, Any], yaml.Node]]:
    for root in yaml.compose_all(data, _Loader):
        _check_tree(root)
        try:
            document = _Loader("").construct_document(root)
        except ValueError as error:
            raise PolicyError(f"{_line(root, ())}not valid YAML: {error}") from error
        found = [(document, root)]
        if isinstance(document, dict) and isinstance(items := document.get("items"), list):
            found = [(item, _find(root, ("items", at))) for at, item in enumerate(items)]
        for item, node in found:
            if item is not None and not isinstance(item, dict):
                raise PolicyError(f"{_line(node, ())}expected an object with apiVersion and kind")
            if item and _meant_as_policy(item):
                yield item, node


def _meant_as_policy(item: Mapping[str, Any]) -> bool:
    kind, version = item.get("kind"), item.get("apiVersion")
    return not kind or kind == KIND or (str(version).startswith(GROUP) and kind != "NodeSchedule")


def _check_tree(root: yaml.Node) -> None:
    """Refuse a key given twice, of which YAML parsers silently keep the last."""
    pending = [root]
    for _ in range(MAX_VALUES):
        if not pending:
            return
        node = pending.pop()
        if isinstance(node, yaml.SequenceNode):
            pending += node.value
        elif isinstance(node, yaml.MappingNode):
            seen = set()
            for key, value in node.value:
                if isinstance(key, yaml.ScalarNode):
                    if key.value in seen:
                        raise PolicyError(f"{_line(key, ())}{key.value} is given twice")
                    seen.add(key.value)
                pending += (key, value)
        if len(pending) > MAX_VALUES:
            break
    raise PolicyError(f"the document is too large: the limit is {MAX_VALUES} values")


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
            children = {str(key.value): value for key, value in node.value}
        elif isinstance(node, yaml.SequenceNode):
            children = dict(enumerate(node.value))
        if part not in children:
            break
        node = children[part]
    return node


def _line(node: yaml.Node | None, location: Sequence[int | str]) -> str:
    return f"line {_find(node, location).start_mark.line + 1}: " if node else ""


def _path(location: Sequence[int | str]) -> str:
    path = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in location)
    return f"{path.removeprefix('.')}: " if path else ""


def _cause(error: ErrorDetails) -> str:
    value, context = error["input"], error.get("ctx", {})
    shown = repr(value)[:80]
    match error["type"]:
        case "missing":
            return "is required"
        case "extra_forbidden" | "invalid_key":
            known = _fields_at(error["loc"][:-1])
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
    close = difflib.get_close_matches(word.lower(), by_lower, n=1)
    return f"; did you mean {by_lower[close[0]]}?" if close else ""


def _fields_at(location: Sequence[int | str]) -> list[str]:
    model: type[BaseModel] = SchedulingPolicy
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
