"""What every resource model shares: its spelling on the wire, and checks that run in two places."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, model_validator
from pydantic.alias_generators import to_camel


@dataclass(frozen=True, slots=True)
class Check:
    """One rule, stated side by side for the API server and for `dbsched validate`."""

    message: str
    cel: str
    holds: Callable[[Any], object]

    def schema(self) -> dict[str, str]:
        return {"rule": self.cel, "message": self.message}


def _wire_name(name: str) -> str:
    if name == "work_class":
        return "class"
    return to_camel(name.removesuffix("_s") + "_seconds" if name.endswith("_s") else name)


def _add_checks(schema: dict[str, Any], model: type[Any]) -> None:
    if model.checks:
        schema["x-kubernetes-validations"] = [check.schema() for check in model.checks]


class Model(BaseModel):
    """Immutable, and camelCase on the wire, where `cpu_s` is `cpuSeconds`."""

    model_config = ConfigDict(
        alias_generator=_wire_name,
        populate_by_name=True,
        frozen=True,
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        json_schema_extra=_add_checks,
        defer_build=True,
    )
    checks: ClassVar[tuple[Check, ...]] = ()

    def wire(self) -> dict[str, Any]:
        """The JSON form, without the fields that hold their defaults."""
        return self.model_dump(mode="json", by_alias=True, exclude_defaults=True)


class Spec(Model):
    """A model that states intent, so that a field which is not understood is an error."""

    model_config = ConfigDict(extra="forbid")
    max_bytes: ClassVar[int]
    """For a resource's spec: as JSON. CEL cannot measure an object, so the operator does."""

    @model_validator(mode="after")
    def _run_checks(self) -> Self:
        for check in self.checks:
            if not check.holds(self):
                raise ValueError(check.message)
        return self


def exactly_one_of(*fields: str) -> Check:
    names = [_wire_name(field) for field in fields]
    return Check(
        f"set exactly one of {', '.join(names)}",
        " + ".join(f"(has(self.{name}) ? 1 : 0)" for name in names) + " == 1",
        lambda model: sum(getattr(model, field) is not None for field in fields) == 1,
    )


def any_of(*fields: str) -> Check:
    names = [_wire_name(field) for field in fields]
    return Check(
        f"set at least one of {', '.join(names)}",
        " || ".join(f"has(self.{name})" for name in names),
        lambda model: any(getattr(model, field) is not None for field in fields),
    )
