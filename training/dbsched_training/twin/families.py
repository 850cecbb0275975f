"""Families of scenarios: YAML files in which any value may be left to chance.

`0.2..0.5` is drawn evenly from that range, in whole numbers if both ends are whole, and `2|4|8` is
one of those. A list entry with `copies` is drawn that many times. A node, pod or workload that
is `like` an entry of `scenarios/parts.yaml` starts from its values.
"""

import re
import zlib
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from statistics import mode
from typing import Any, Literal

import numpy as np
from pydantic import ValidationError

from dbsched_api.yaml_file import MAX_BYTES, MAX_VALUES, read_mapping
from dbsched_training.twin.scenario import Scenario

Split = Literal["training", "validation", "test"]

_SHIPPED = Path(__file__).parent / "scenarios"
_RANGE = re.compile(r"(\d+(?:\.\d+)?)\.\.(\d+(?:\.\d+)?)")
_MAX_COPIES = 200


@dataclass(frozen=True)
class Family:
    name: str
    template: dict[str, Any]
    """The fields of a `Scenario`, but for its name and seed."""

    def draw(self, seed: int, typical: bool = False) -> Scenario:
        """Settle every value, or raise a ValueError that names the field at fault.

        The `typical` one has the middle of each range, and the likeliest of each choice."""
        random = np.random.default_rng([seed, zlib.crc32(self.name.encode())])
        try:
            fields = _Draw(None if typical else random).settle(self.template)
            return Scenario.model_validate(
                {"name": self.name, "seed": int(random.integers(2**63)), **fields}
            )
        except ValidationError as error:
            first = error.errors()[0]
            field = ".".join(map(str, first["loc"])) or "scenario"
            raise ValueError(
                f"{self.name}: {field}: {first['msg'].removeprefix('Value error, ')}"
            ) from None
        except (ValueError, OverflowError) as error:
            raise ValueError(f"{self.name}: {error}") from None


def read_family(path: Path, prefix: str = "") -> Family:
    """Read a family, which is named after its file, or raise a ValueError that says why not."""
    if not (template := read_mapping(path)):
        raise ValueError(f"{path} must hold a mapping, with `cores` and `pods`")
    return Family(prefix + path.stem, template)


@cache
def families(split: Split) -> tuple[Family, ...]:
    """The shipped families of one split. Nothing may be trained or tuned on `test`."""
    paths = sorted((_SHIPPED / split).glob("*.yaml"))
    return tuple(read_family(path, f"{split}/") for path in paths)


def demo(act: str) -> Scenario:
    """An act of the demo: "pool", "neighbours", "reports" or "lock"."""
    return read_family(_SHIPPED / "demo" / f"{act}.yaml", "demo/").draw(0)


@cache
def _parts() -> dict[str, Any]:
    return read_family(_SHIPPED / "parts.yaml").template


class _Draw:
    """Counts what it makes, since `copies` inside `copies` multiply."""

    def __init__(self, random: np.random.Generator | None) -> None:
        self._random, self._values, self._characters = random, 0, 0

    def settle(self, value: Any) -> Any:
        self._values += 1
        self._characters += len(value) if isinstance(value, str) else 0
        if self._values > MAX_VALUES or self._characters > MAX_BYTES:
            raise ValueError(
                f"too large: the limits are {MAX_VALUES:,} values and {MAX_BYTES >> 20} MiB, "
                "with copies expanded"
            )
        match value:
            case {"like": name, **fields}:
                name = self.settle(name)
                if name not in list(_parts()):
                    raise ValueError(f"like: {name!r:.80} is none of {', '.join(_parts())}")
                return self.settle(_parts()[name] | fields)
            case dict():
                return {key: self.settle(item) for key, item in value.items()}
            case list():
                return [self.settle(copy) for item in value for copy in self._copies(item)]
            case str() if "|" in value:
                choices = value.split("|")
                at = self._random.integers(len(choices)) if self._random else None
                choice = (mode(choices) if at is None else choices[at]).strip()
                return None if choice == "null" else self.settle(choice)
            case str() if bounds := _RANGE.fullmatch(value):
                low, high = bounds.groups()
                if float(low) > float(high):
                    raise ValueError(f"the range {value} runs backwards")
                whole = low.isdigit() and high.isdigit()
                if self._random is None:
                    middle = (float(low) + float(high)) / 2
                    return int(middle) if whole else middle
                if whole:
                    return int(self._random.integers(int(low), int(high), endpoint=True))
                return self._random.uniform(float(low), float(high))
        return value

    def _copies(self, item: Any) -> list[Any]:
        match item:
            case {"copies": copies, **fields}:
                self._values += len(fields)  # Copying them is work, even for no copies.
                count = str(self.settle(copies))
                if not count.isdigit() or int(count) > _MAX_COPIES:
                    raise ValueError(
                        f"copies: {copies!s:.80} is not a whole number up to {_MAX_COPIES}"
                    )
                return [fields] * int(count)
        return [item]
