"""The real API server, with the shipped CRDs, agrees with `dbsched validate`."""

import datetime
import enum
import json
import types
import typing
from contextlib import suppress

import pytest
import yaml
from pydantic import AwareDatetime, BaseModel

from dbsched_api.kube.client import POLICIES, SCHEDULES, ApiError
from dbsched_api.policy_file import PolicyError, parse_policy, read_policies
from dbsched_api.policy_status import PolicyStatus
from dbsched_api.revision import resolve
from dbsched_api.schedule import ScheduleSpec
from dbsched_api.schedule_status import ScheduleStatus
from testbed.cluster.kube import CommandFailed
from tests.operator.bad_policies import BAD, full_of_rules, rule
from tests.operator.builders import canary, policy
from tests.operator.generated import ROOT

pytestmark = pytest.mark.slow

AS_KUBECTL_WOULD = f"{POLICIES}?dryRun=All&fieldValidation=Strict"
EXAMPLES = [yaml.safe_load(path.read_text()) for path in sorted(ROOT.glob("examples/*.yaml"))]
LARGEST = policy(
    databases=full_of_rules("u" * 50),
    steps=[canary(databases=[f"database-{n}" for n in range(64)])] * 20,
)


def as_stored(rig, text):
    stored = rig.plane.kubectl("create", "--dry-run=server", "-ojson", "-f-", stdin=text)
    return parse_policy(json.loads(stored)).spec


def test_it_refuses_every_bad_policy_with_its_field_and_cause(rig):
    for name, (document, field, _, cause) in BAD.items():
        with pytest.raises(ApiError) as caught:
            rig.api.create(AS_KUBECTL_WOULD, document)
        assert field in str(caught.value), name
        assert cause in str(caught.value), name


def test_it_takes_the_examples_and_the_largest_policy_and_its_defaults_are_ours(rig):
    ends = [rule(queryId=str(end)) for end in (2**63 - 1, -(2**63), 10**19 - 1, -(10**18) + 1)]
    ends.append(rule("clickhouse", queryId=str(2**64 - 1)))
    for document in (*EXAMPLES, LARGEST, *ends):
        assert as_stored(rig, json.dumps(document)) == parse_policy(document).spec


@pytest.mark.parametrize(
    ("field", "word"),
    [("max", "1e-3"), ("max", "2.5e3"), ("query", "1e3"), ("query", "y"), ("query", "2026-01-01")],
)
def test_a_bare_word_means_the_same_to_kubectl(rig, field, word):
    check = {"name": "a", "query": "up", "max": 1} | {field: "WORD"}
    text = yaml.safe_dump(policy(rollout={"analysis": {"prometheus": [check]}}))
    text, theirs, ours = text.replace("WORD", word), None, None
    with suppress(CommandFailed):
        theirs = as_stored(rig, text)
    with suppress(PolicyError):
        ours = read_policies(text)[0].spec
    assert ours == theirs


def test_kubectl_explains_a_field(rig):
    field = "schedulingpolicy.spec.databases.rules.cpuTimeOver"
    text = rig.until(lambda: rig.plane.kubectl("explain", field), "the OpenAPI document")
    assert "waiting never counts" in " ".join(text.split())


def filled(kind):
    """A value of this type in which every field, at any depth, is set."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin is typing.Literal:
        return arguments[0]
    if origin in (types.UnionType, typing.Union, typing.Annotated):
        return filled(arguments[0])
    if origin in (tuple, dict):
        return [filled(arguments[0])] if origin is tuple else {"key": filled(arguments[1])}
    if issubclass(kind, BaseModel):
        return {field.alias: filled(field.annotation) for field in kind.model_fields.values()}
    if issubclass(kind, enum.Enum):
        return next(iter(kind)).value
    moment = datetime.datetime(2030, 1, 1, 0, 0, 0, 500, datetime.UTC).isoformat()
    return {str: "text", int: 3, float: 0.5, bool: True, AwareDatetime: moment}[kind]


def test_nothing_that_the_operator_or_an_agent_can_write_is_pruned(rig):
    rig.kill()
    rig.apply(policy())
    for number, example in enumerate(EXAMPLES):
        stable = resolve(parse_policy(example).spec, "sha256:" + "0" * 64).wire()
        candidate = {
            "policy": stable,
            "role": "Canary",
            "trial": "trial",
            "leaseUntil": "2030-01-01T00:00:00Z",
            "switchback": {"periodSeconds": 1, "seed": 2**32},
        }
        fields = {"policy": "p", "stable": stable, "candidate": candidate, "windowSeconds": 1}
        spec = ScheduleSpec.model_validate(fields).wire()
        head = {"apiVersion": "dbsched.io/v1alpha1", "kind": "NodeSchedule"}
        schedule = head | {"metadata": {"name": f"node{number}"}, "spec": spec}
        assert rig.api.create(SCHEDULES, schedule)["spec"] == fields

    for path, model in (
        (f"{POLICIES}/databases", PolicyStatus),
        (f"{SCHEDULES}/node0", ScheduleStatus),
    ):
        status = json.loads(model.model_validate(filled(model)).model_dump_json(by_alias=True))
        change = {"op": "add", "path": "/status", "value": status}
        assert rig.api.patch(f"{path}/status", [change])["status"] == status
