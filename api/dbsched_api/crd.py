"""The CustomResourceDefinitions, generated from the models."""

from collections.abc import Iterator, Mapping
from typing import Any

from dbsched_api.base import Model
from dbsched_api.labels import DATABASES, GROUP, POLICIES, SCHEDULES, VERSION
from dbsched_api.policy import SchedulingPolicy
from dbsched_api.schedule import NodeSchedule
from dbsched_api.scheduled_database import ScheduledDatabase

Json = dict[str, Any]

COUNTS = "status.windows[].databases"
_CHECKS = "x-kubernetes-validations"


def definitions() -> list[Json]:
    return [_policies(), _databases(), _schedules()]


def schema_of(definition: Mapping[str, Any]) -> Json:
    """The schema of the version that this release speaks; empty if it is not served."""
    for version in definition["spec"]["versions"]:
        if version["name"] == VERSION and version["served"]:
            return dict(version["schema"]["openAPIV3Schema"])
    return {}


def structure_of(model: type[Model]) -> Json:
    source = model.model_json_schema()
    return _structural(source, source.pop("$defs"))


def fields(schema: Mapping[str, Any], path: str = "") -> Iterator[tuple[str, Json]]:
    """Every field at any depth, with its path, such as `spec.databases[].name`."""
    if "items" in schema:
        yield from fields(schema["items"], f"{path}[]")
    for name, field in schema.get("properties", {}).items():
        yield (here := f"{path}.{name}".removeprefix(".")), field
        yield from fields(field, here)


def _policies() -> Json:
    schema = _schema(SchedulingPolicy)
    _describe_only(schema["properties"]["status"])
    return _definition(
        SchedulingPolicy,
        {"plural": POLICIES, "shortNames": ["dbpolicy"]},
        schema,
        [
            _column("Mode", ".spec.mode"),
            _column("Phase", ".status.phase"),
            _column("Stable", ".status.stableRevision"),
            _column("Candidate", ".status.candidateRevision"),
            _column("Nodes", ".status.nodes.governed", "integer"),
            _column("Ready", ".status.nodes.ready", "integer"),
            _column("Age", ".metadata.creationTimestamp", "date"),
            _column("Message", ".status.message") | {"priority": 1},
        ],
    )


def _databases() -> Json:
    schema = _schema(ScheduledDatabase)
    _describe_only(schema["properties"]["status"])
    _leave_unchecked(schema, "status.records")
    return _definition(
        ScheduledDatabase,
        {"plural": DATABASES, "shortNames": ["sdb"]},
        schema,
        [
            _column("Mode", ".spec.mode"),
            _column("Phase", ".status.phase"),
            _column("Stable", ".status.stableRevision"),
            _column("Candidate", ".status.candidateRevision"),
            _column("Pods", ".status.databases[0].pods", "integer"),
            _column("Enforced", ".status.databases[0].enforced", "integer"),
            _column("Age", ".metadata.creationTimestamp", "date"),
            _column("Message", ".status.message") | {"priority": 1},
        ],
        scope="Namespaced",
    )


def _schedules() -> Json:
    schema = _schema(NodeSchedule)
    _describe_only(schema)
    # The API server checks a whole object at each write, and the counts are most of this one.
    # Leaving them to the operator halves the cost of a report, and of a rollback.
    _leave_unchecked(schema, COUNTS, "spec.teams.databases", "status.teams")
    return _definition(
        NodeSchedule,
        {"plural": SCHEDULES},
        schema,
        [
            _column("Policy", ".spec.policy"),
            _column("Stable", ".status.stableRevision"),
            _column("Candidate", ".status.candidateRevision"),
            _column("Role", ".spec.candidate.role"),
            _column("Fallback", ".status.fallback"),
            _column("Heartbeat", ".status.heartbeat", "date"),
        ],
    )


def _leave_unchecked(schema: Json, *lists: str) -> None:
    by_path = dict(fields(schema))
    for path in lists:
        by_path[path]["items"] = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}


def _column(name: str, path: str, kind: str = "string") -> Json:
    return {"name": name, "type": kind, "jsonPath": path}


def _definition(
    model: type[Model], names: Json, schema: Json, columns: list[Json], scope: str = "Cluster"
) -> Json:
    kind = model.__name__
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {
            "name": f"{names['plural']}.{GROUP}",
            # Deleting a CRD deletes its objects, so uninstalling the chart must not.
            "annotations": {"helm.sh/resource-policy": "keep"},
        },
        "spec": {
            "group": GROUP,
            "scope": scope,
            "names": {"kind": kind, "singular": kind.lower(), **names, "categories": ["dbsched"]},
            "versions": [
                {
                    "name": VERSION,
                    "served": True,
                    "storage": True,
                    "subresources": {"status": {}},
                    "additionalPrinterColumns": columns,
                    "schema": {"openAPIV3Schema": schema},
                }
            ],
        },
    }


def _schema(model: type[Model]) -> Json:
    schema = structure_of(model)
    schema["required"] = ["spec"]
    schema["properties"] |= {
        "apiVersion": {"type": "string"},
        "kind": {"type": "string"},
        "metadata": {"type": "object"},
    }
    return schema


def _structural(source: Json, named: Json) -> Json:
    """Kubernetes allows no references, unions or nulls in a schema."""
    schema = dict(source)
    if "anyOf" in schema:
        (only,) = (option for option in schema.pop("anyOf") if option != {"type": "null"})
        return _structural(only | schema, named)
    if "$ref" in schema:
        return _structural(named[schema.pop("$ref").rpartition("/")[2]] | schema, named)

    schema.pop("title", None)
    if "description" in schema:
        schema["description"] = " ".join(schema["description"].split())
    if "const" in schema:
        schema["enum"] = [schema.pop("const")]
    if "exclusiveMinimum" in schema:
        schema |= {"minimum": schema["exclusiveMinimum"], "exclusiveMinimum": True}
    if "properties" in schema:
        schema.pop("additionalProperties", None)
        schema["properties"] = {
            name: _structural(field, named) for name, field in schema["properties"].items()
        }
    for key in ("items", "additionalProperties"):
        if key in schema:
            schema[key] = _structural(schema[key], named)
    if default := _stated(schema.pop("default", None)):
        schema["default"] = default
    return schema


def _stated(default: Any) -> Any:
    """Empty defaults are left out, so that `kubectl get -o yaml` stays short."""
    if isinstance(default, dict):
        return {name: value for name, item in default.items() if (value := _stated(item))}
    return default


def _describe_only(schema: Json) -> None:
    """What only our programs write needs no defaults or CEL, which each heartbeat would pay for."""
    for field in (schema, *(field for _, field in fields(schema))):
        for part in (field, field.get("items", {}), field.get("additionalProperties", {})):
            for key in ("default", "pattern", _CHECKS):
                part.pop(key, None)
