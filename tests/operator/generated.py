"""Files generated from the models. Rewrite them with `python -m tests.operator.generated`."""

import json
from pathlib import Path

import yaml

from dbsched_api import crd
from dbsched_api.schedule_status import DatabaseCounts

ROOT = Path(__file__).parents[2]
NOTICE = "Generated from api/dbsched_api by `python -m tests.operator.generated`. Do not edit."
REPEATED = {
    "ScheduledDatabase": ("spec.", "status."),
    "NodeSchedule": ("spec.stable.databases", "spec.candidate.policy"),
}
"""What is as in a policy, and listed there."""


def files():
    definitions = crd.definitions()
    manifests = {
        ROOT / folder / f"{definition['spec']['names']['plural']}.yaml": _manifest(definition)
        for folder in ("crds", "charts/dbsched/files/crds")
        for definition in definitions
    }
    return manifests | {ROOT / "docs" / "resources.md": _reference(definitions)}


def _manifest(definition):
    # The round trip through JSON keeps YAML from writing aliases for shared objects.
    plain = json.loads(json.dumps(definition))
    return f"# {NOTICE}\n{yaml.safe_dump(plain, sort_keys=False, width=120)}"


def _reference(definitions):
    lines = [
        f"<!-- {NOTICE} -->",
        "# Resource reference",
        "",
        "All are in `dbsched.io/v1alpha1`, and only ScheduledDatabase is namespaced.",
        "`kubectl explain` shows the same text. [Rollouts](rollouts.md) explains how the fields",
        "work together.",
    ]
    for definition in definitions:
        schema = crd.schema_of(definition)
        lines += ["", f"## {definition['spec']['names']['kind']}", "", schema["description"]]
        repeated = REPEATED.get(definition["spec"]["names"]["kind"], ())
        for path, field in crd.fields(schema):
            if path == crd.COUNTS:  # Filled in before the walk descends into it.
                field["items"] = crd.structure_of(DatabaseCounts)
            if not path.startswith(repeated):
                lines += _table(path, field)
    return "\n".join(lines) + "\n"


def _table(path, field):
    if "items" in field:
        path, field = f"{path}[]", field["items"]
    if "properties" not in field:
        return []
    lines = ["", f"### `{path}`", "", "| Field | Type | Default | Meaning |", "|---|---|---|---|"]
    for name, inner in field["properties"].items():
        default = inner.get("default")
        default = "" if default in (None, {}) else f"`{json.dumps(default)}`".replace('"', "")
        default = "required" if name in field.get("required", ()) else default
        meaning = " ".join([inner["description"].replace("*", r"\*"), *_limits(inner)])
        lines.append(f"| `{name}` | {_type(inner)} | {default} | {meaning} |")
    return lines


def _type(field):
    if "enum" in field:
        return ", ".join(f"`{value}`" for value in field["enum"])
    if "items" in field:
        return f"list of {_type(field['items'])}s"
    return "map" if "additionalProperties" in field else field.get("type", "integer or string")


def _limits(field):
    if most := field.get("maxItems") or field.get("maxProperties"):
        yield f"At most {most}."
    for check in field.get("x-kubernetes-validations", ()):
        if " from " in check["message"] and "type" in field:
            yield f"{check['message'].capitalize()}."


if __name__ == "__main__":
    for path, text in files().items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
