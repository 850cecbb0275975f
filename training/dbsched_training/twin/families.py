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
from typing import Any, Literal

import numpy as np
import yaml
from pydantic import ValidationError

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

    def draw(self, seed: int) -> Scenario:
        """Settle every value, or raise a ValueError that names the field at fault."""
        random = np.random.default_rng([seed, zlib.crc32(self.name.encode())])
        try:
            fields = _settle(self.template, random)
            return Scenario.model_validate(
                {"name": self.name, "seed": int(random.integers(2**63)), **fields}
            )
        except ValidationError as error:
            first = error.errors()[0]
            field = ".".join(map(str, first["loc"])) or "scenario"
            raise ValueError(
                f"{self.name}: {field}: {first['msg'].removeprefix('Value error, ')}"
            ) from None
        except ValueError as error:
            raise ValueError(f"{self.name}: {error}") from None
        except RecursionError:
            raise ValueError(f"{self.name}: a YAML anchor contains itself") from None


def read_family(path: Path, prefix: str = "") -> Family:
    """Read a family, which is named after its file, or raise a ValueError that says why not."""
    try:
        template = yaml.safe_load(path.read_bytes())
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None
    except (yaml.YAMLError, RecursionError) as error:
        raise ValueError(f"{path} is not YAML: {error}") from None
    if not isinstance(template, dict):
        raise ValueError(f"{path} must hold a mapping, with `cores` and `pods`")
    return Family(prefix + path.stem, template)


@cache
def families(split: Split) -> tuple[Family, ...]:
    """The shipped families of one split. Nothing may be trained or tuned on `test`."""
    paths = sorted((_SHIPPED / split).glob("*.yaml"))
    return tuple(read_family(path, f"{split}/") for path in paths)


def demo(act: str) -> Scenario:
    """An act of the demo: "neighbours", "reports" or "lock"."""
    return read_family(_SHIPPED / "demo" / f"{act}.yaml", "demo/").draw(0)


@cache
def _parts() -> dict[str, Any]:
    return read_family(_SHIPPED / "parts.yaml").template


def _settle(value: Any, random: np.random.Generator) -> Any:
    match value:
        case {"like": name, **fields}:
            name = _settle(name, random)
            if name not in list(_parts()):
                raise ValueError(f"like: {name!r} is none of {', '.join(_parts())}")
            return _settle(_parts()[name] | fields, random)
        case dict():
            return {key: _settle(item, random) for key, item in value.items()}
        case list():
            return [_settle(copy, random) for item in value for copy in _copies(item, random)]
        case str() if "|" in value:
            choices = value.split("|")
            choice = choices[random.integers(len(choices))].strip()
            return None if choice == "null" else _settle(choice, random)
        case str() if bounds := _RANGE.fullmatch(value):
            low, high = bounds.groups()
            if float(low) > float(high):
                raise ValueError(f"the range {value} runs backwards")
            if low.isdigit() and high.isdigit():
                return int(random.integers(int(low), int(high), endpoint=True))
            return random.uniform(float(low), float(high))
    return value


def _copies(item: Any, random: np.random.Generator) -> list[Any]:
    match item:
        case {"copies": copies, **fields}:
            count = str(_settle(copies, random))
            if not count.isdigit() or int(count) > _MAX_COPIES:
                raise ValueError(f"copies: {copies} is not a whole number up to {_MAX_COPIES}")
            return [fields] * int(count)
    return [item]
