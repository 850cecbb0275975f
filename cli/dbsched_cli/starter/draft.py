"""Writes the commented policy, or a team's ScheduledDatabases, for what was found."""

import json
import re
from collections.abc import Sequence

import jinja2

from dbsched_api.database import Engine
from dbsched_api.kube.client import Json
from dbsched_api.labels import AGENT_LABELS, AGENT_NAME, API_VERSION
from dbsched_cli.starter.products import Found
from dbsched_cli.starter.survey import Survey

_RBAC = "rbac.authorization.k8s.io"
_BARE = re.compile(r"(?!(y|n|yes|no|on|off|true|false|null)$)[a-z][-./\w]*", re.IGNORECASE)


def _entry(found: Found) -> Json:
    entry: Json = {
        "name": found.name,
        "namespace": found.namespace,
        "podSelector": found.selector.wire(),
        "engine": found.engine.value,
        "class": found.work_class.value,
    }
    if found.listener is None:
        return entry
    port, tls_only = found.listener
    if found.engine is not Engine.MILVUS:
        entry["connection"] = {"secretName": f"{found.name}-monitor", "port": port}
        if tls_only:
            entry["connection"]["tls"] = {"mode": "require"}
    elif found.work_class.latency_bound:
        entry["connection"] = {"port": port}
    return entry


def policy_for(name: str, databases: Sequence[Found]) -> Json:
    return {
        "apiVersion": API_VERSION,
        "kind": "SchedulingPolicy",
        "metadata": {"name": name},
        "spec": {"mode": "Shadow", "databases": [_entry(found) for found in databases]},
    }


def team_resources(found: Found, home: str) -> list[Json]:
    """Its ScheduledDatabase, and then what lets the agents read its Secret."""
    entry = _entry(found)
    place = {key: entry.pop(key) for key in ("name", "namespace")}
    head = {"apiVersion": API_VERSION, "kind": "ScheduledDatabase", "metadata": place}
    database = head | {"spec": {"mode": "Shadow", **entry}}
    if not (secret := entry.get("connection", {}).get("secretName")):
        return [database]
    name = f"dbsched-reads-{secret}"

    def rbac(kind: str, **fields: object) -> Json:
        metadata = place | {"name": name}
        return {"apiVersion": f"{_RBAC}/v1", "kind": kind, "metadata": metadata, **fields}

    rule = {
        "apiGroups": [""],
        "resources": ["secrets"],
        "resourceNames": [secret],
        "verbs": ["get"],
    }
    role = {"apiGroup": _RBAC, "kind": "Role", "name": name}
    agents = {"kind": "ServiceAccount", "name": AGENT_NAME, "namespace": home}
    return [
        database,
        rbac("Role", rules=[rule]),
        rbac("RoleBinding", roleRef=role, subjects=[agents]),
    ]


def _as_yaml(value: object) -> str:
    """On one line. PyYAML would leave `n` and `1e3` bare, which kubectl does not read as text."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_as_yaml(k)}: {_as_yaml(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_as_yaml, value)) + "]"
    return value if isinstance(value, str) and _BARE.fullmatch(value) else json.dumps(value)


def commented(name: str, survey: Survey, home: str) -> str:
    """The same policy. What else a database needs is in comments, so that applying it is safe."""
    return _render(
        "policy.yaml.j2", survey, home, team=False, policy=policy_for(name, survey.databases)
    )


def commented_for_team(survey: Survey, home: str) -> str:
    resources = [team_resources(found, home) for found in survey.databases]
    generic = [team_resources(found, home)[0] for found in survey.generic]
    return _render(
        "team.yaml.j2", survey, home, team=True, resources=resources, generic_resources=generic
    )


def _render(template: str, survey: Survey, home: str, **values: object) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("dbsched_cli"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["yaml"] = _as_yaml
    return environment.get_template(template).render(
        values,
        entries=[(found, _entry(found)) for found in survey.databases],
        generic=[(found, _entry(found)) for found in survey.generic],
        warnings=survey.warnings,
        home=home,
        agent_labels=AGENT_LABELS,
    )
