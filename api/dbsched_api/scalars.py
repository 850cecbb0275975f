"""Durations, percentages and names, written as Kubernetes writes them."""

import re
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated, Any, Self

from pydantic import Field, GetCoreSchemaHandler, GetJsonSchemaHandler, StrictInt
from pydantic_core import CoreSchema, core_schema

from dbsched_api.base import Check

_UNIT_NS = {"h": 3600 * 10**9, "m": 60 * 10**9, "s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_TERM = "([0-9]{1,6}([.][0-9]{1,9})?)(ns|us|µs|ms|s|m|h)"
_DURATION = f"^({_TERM}){{1,3}}$"
_PERCENT = "^[0-9]{1,4}([.][0-9]{1,2})?%$"


class _Canonical(str):
    """Text that its constructor checks and normalises."""

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        return core_schema.no_info_after_validator_function(cls, core_schema.str_schema())


class Duration(_Canonical):
    """A length of time such as `500ms` or `1h30m`. Equal lengths are equal strings."""

    seconds: float

    def __new__(cls, text: str) -> Self:
        if not re.fullmatch(_DURATION, text):
            raise ValueError(f"{text!r} is not a duration with a unit, such as 500ms or 1h30m")
        left_ns = total_ns = sum(
            int(Decimal(number) * _UNIT_NS[unit.replace("µ", "u")])
            for number, _, unit in re.findall(_TERM, text)
        )
        hours, left_ns = divmod(left_ns, _UNIT_NS["h"])
        minutes, left_ns = divmod(left_ns, _UNIT_NS["m"])
        unit = "s" if left_ns >= _UNIT_NS["s"] else "ms"
        terms = ((hours, "h"), (minutes, "m"), (Decimal(left_ns) / _UNIT_NS[unit], unit))
        spelling = "".join(f"{Decimal(number):f}{unit}" for number, unit in terms if number)
        self = super().__new__(cls, spelling or "0s")
        self.seconds = total_ns / 1e9
        return self


class Percent(_Canonical):
    """A share such as `5%`. Equal shares are equal strings."""

    fraction: float

    def __new__(cls, text: str) -> Self:
        if not re.fullmatch(_PERCENT, text):
            raise ValueError(f"{text!r} is not a percentage, such as 5%")
        self = super().__new__(cls, f"{float(text[:-1]):g}%")
        self.fraction = float(text[:-1]) / 100
        return self


@dataclass(frozen=True, slots=True)
class Format:
    """Annotates a string field: what it must look like, and the type that it becomes."""

    kind: type[str]
    max_length: int
    check: Check

    def parse(self, value: object) -> str:
        if not (
            isinstance(value, str) and len(value) <= self.max_length and self.check.holds(value)
        ):
            raise ValueError(self.check.message)
        return self.kind(value)

    def __get_pydantic_core_schema__(
        self, source: Any, handler: GetCoreSchemaHandler
    ) -> CoreSchema:
        return core_schema.no_info_plain_validator_function(
            self.parse, serialization=core_schema.to_string_ser_schema(when_used="always")
        )

    def __get_pydantic_json_schema__(
        self, schema: CoreSchema, handler: GetJsonSchemaHandler
    ) -> dict[str, Any]:
        return {
            "type": "string",
            "maxLength": self.max_length,
            "x-kubernetes-validations": [self.check.schema()],
        }


def matching(pattern: str, max_length: int, message: str) -> Format:
    check = Check(message, f"self.matches('{pattern}')", re.compile(pattern).fullmatch)
    return Format(str, max_length, check)


def duration_between(least: str, most: str) -> Format:
    least_s, most_s = Duration(least).seconds, Duration(most).seconds
    check = Check(
        f"must be a duration with a unit, such as 2s or 1h30m, from {least} to {most}",
        f"self.matches('{_DURATION}') && duration(self) >= duration('{least}')"
        f" && duration(self) <= duration('{most}')",
        lambda text: re.fullmatch(_DURATION, text) and least_s <= Duration(text).seconds <= most_s,
    )
    return Format(Duration, 32, check)


def percent_between(least: int, most: int) -> Format:
    number = "double(self.replace('%', ''))"
    check = Check(
        f"must be a percentage from {least}% to {most}%",
        f"self.matches('{_PERCENT}') && {number} >= {least}.0 && {number} <= {most}.0",
        lambda text: re.fullmatch(_PERCENT, text) and least <= float(text[:-1]) <= most,
    )
    return Format(Percent, 8, check)


def _shape_id() -> Format:
    pattern, least, most = "^(-[1-9][0-9]{0,18}|[1-9][0-9]{0,19})$", -(2**63), 2**64 - 1
    digest = "^[0-9a-f]{64}$"
    # CEL's int() would fail on an overflow, with a message of its own. Digits compare as text.
    check = Check(
        'must be a 64-bit number in quotes, such as "-4312097311", with no leading 0, '
        "or the 64 lower-case hexadecimal digits of a MySQL digest",
        f"self.matches('{digest}') || self.matches('{pattern}') && (size(self) < 20 || "
        f"self <= (self.startsWith('-') ? '{least}' : '{most}'))",
        lambda text: (
            re.fullmatch(digest, text)
            or (re.fullmatch(pattern, text) and least <= int(text) <= most)
        ),
    )
    return Format(str, 64, check)


_LABEL = "[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_NAME_HINT = "must be lower-case letters, digits and '-', with a letter or digit at each end"

Name = Annotated[str, matching(f"^{_LABEL}$", 63, f"{_NAME_HINT}, at most 63 in all")]
EntryName = Annotated[
    str, matching(f"^(({_LABEL}/)?{_LABEL}|otherPods)$", 127, "must be NAME or NAMESPACE/NAME")
]
Namespaces = Annotated[str, matching(f"^({_LABEL}|[*])$", 63, "must be a namespace, or *")]
ObjectName = Annotated[str, matching(f"^{_LABEL}([.]{_LABEL})*$", 253, _NAME_HINT)]
Digest = Annotated[
    str, matching("^sha256:[0-9a-f]{64}$", 71, "must be sha256: and 64 hexadecimal digits")
]
ShapeId = Annotated[str, _shape_id()]
"""Text, since Helm, jq and others read a number as a float, and lose its last digits."""
Text = Annotated[str, Field(min_length=1, max_length=128)]
Port = Annotated[StrictInt, Field(ge=1, le=65535)]
