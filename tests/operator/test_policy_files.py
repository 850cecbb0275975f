"""`dbsched validate`, and policy files as people write them."""

import json
import re
import subprocess
import sys

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from dbsched_api.policy_file import PolicyError, parse_policy, read_policies
from dbsched_api.revision import Revision
from dbsched_api.scalars import Duration
from dbsched_cli.main import app
from tests.operator import generated
from tests.operator.bad_policies import BAD, HUGE, p99
from tests.operator.builders import ETL, ORDERS, policy

TEXT = yaml.safe_dump(policy(), sort_keys=False)
SECRET = "apiVersion: v1\nkind: Secret\nmetadata: {name: monitor}\n"
FROM_CLUSTER = policy() | {
    "metadata": {"name": "databases", "uid": "u", "resourceVersion": "7", "managedFields": [{}]},
    "status": {"phase": "FromALaterRelease"},
}


def validate(*arguments, stdin=None):
    return CliRunner().invoke(app, ["validate", *map(str, arguments)], input=stdin)


def refusal(text):
    with pytest.raises(PolicyError) as caught:
        read_policies(text)
    return str(caught.value)


def test_generated_files_match_the_models():
    stale = [path.name for path, text in generated.files().items() if path.read_text() != text]
    assert not stale, "run python -m tests.operator.generated"


def test_every_example_is_valid():
    examples = sorted((generated.ROOT / "examples").glob("*.yaml"))
    result = validate(*examples)
    assert (result.exit_code, result.stdout.count("is valid")) == (0, len(examples))


@pytest.mark.parametrize("name", BAD)
def test_a_bad_policy_is_refused_with_its_field_and_cause(name):
    document, field, cause, _ = BAD[name]
    (line,) = refusal(json.dumps(document)).splitlines()
    assert field in line
    assert cause in line


@pytest.mark.parametrize(
    "data",
    [
        TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        f"# ours\n---\n{SECRET}---\n---\n{TEXT}...\n",
        yaml.safe_dump({"apiVersion": "v1", "kind": "List", "items": [FROM_CLUSTER]}),
        TEXT.replace("  name: databases", "  name: databases\n  creationTimestamp: 2026-01-01"),
        json.dumps(FROM_CLUSTER, indent=2),
        json.dumps(FROM_CLUSTER, indent="\t"),
        json.dumps(policy() | {"metadata": {"name": "databases", "annotations": {"a": "🐘"}}}),
        TEXT + "  nodeSelector:\n",
        TEXT.replace("50ms", "0.05s"),
    ],
    ids=[
        "crlf-bom",
        "utf16",
        "documents",
        "list",
        "timestamp",
        "json",
        "json-tabs",
        "json-emoji",
        "null",
        "other-unit",
    ],
)
def test_these_forms_all_read_as_the_same_policy(data):
    (read,) = read_policies(data)
    assert read.spec == parse_policy(policy()).spec


def test_anchors_and_merges_work():
    text = TEXT.replace("  - name: orders", "  - &first\n    name: orders").replace(
        "  model:", "  - {<<: *first, name: second}\n  model:"
    )
    first, _, second = read_policies(text)[0].spec.databases
    assert (second.name, second.slo) == ("second", first.slo)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "has no SchedulingPolicy"),
        (SECRET, "has no SchedulingPolicy"),
        ("- a\n", "line 1: expected an object"),
        (TEXT.replace("SchedulingPolicy", "SchedulingPolicies"), "did you mean SchedulingPolicy"),
        (TEXT.replace("v1alpha1", "v1"), "did you mean dbsched.io/v1alpha1"),
        (
            TEXT.replace("  mode: Enforce", "  mode: Shadow\n  mode: Enforce"),
            "line 7: mode is given",
        ),
        (TEXT.replace("  mode", "\tmode"), "line 6: not valid YAML"),
        (
            "# é\r\na:\r\n\tb: 1".encode("utf-8-sig"),
            "line 3: not valid YAML: found character '\\t'",
        ),
        (f"{TEXT}# café".encode("cp1252"), "save it as UTF-8"),
        (TEXT.replace("engine: generic", "engine: other"), "line 23: spec.databases[1].engine"),
        (TEXT.replace("apiVersion: ", "apiVersion:\xa0").encode(), "line 1 has a no-break space"),
        (f"{TEXT}---\n{TEXT}", "a second policy is named databases"),
        (b"\xff\x00\xc3", "not valid YAML"),
        ("a: !!python/object:os.getcwd {}", "not valid YAML"),
        ("a: &a [*a]", "too large"),
        ("- " * 5000, "not valid YAML"),
        ("#" * (5 << 20), "too large"),
    ],
    ids=lambda value: "" if len(value) > 40 else None,
)
def test_a_bad_file_is_refused_with_the_cause(text, message):
    assert message in refusal(text)


def test_a_spec_too_large_for_a_node_schedule_is_refused():
    assert re.search("spec: takes 3.. KiB as JSON, and the limit is 256", refusal(json.dumps(HUGE)))


def test_every_file_is_checked_and_any_failure_gives_exit_code_1(tmp_path):
    result = validate(tmp_path / "missing.yaml", tmp_path, "-", stdin=TEXT)
    assert result.exit_code == 1
    assert "missing.yaml: No such file" in result.stderr
    assert "-: databases is valid" in result.stdout


@given(st.integers(0, 999), st.integers(0, 999), st.integers(1, 999_999))
def test_a_duration_keeps_its_length_when_it_is_respelt(hours, minutes, microseconds):
    duration = Duration(f"{hours}h{minutes}m{microseconds}us")
    assert duration.seconds == pytest.approx(3600 * hours + 60 * minutes + microseconds / 1e6)
    assert (Duration(duration), Duration(duration).seconds) == (duration, duration.seconds)


def test_a_revision_is_the_hash_of_behaviour_alone():
    def name(document, digest=None):
        return Revision.of(parse_policy(document).spec, digest).name

    assert name(p99("1500ms")) == name(p99("1.5s")) != name(p99("2s"))
    assert name(policy()) == name(policy(mode="Shadow", steps=None, nodeSelector={}))
    assert name(policy()) != name(policy(), "sha256:" + "0" * 64)
    # A release that changed this would start a rollout in every cluster.
    as_at_first = ORDERS | {"slowStatements": "Ignore", "shortSlices": False}
    assert name(policy(databases=[as_at_first, ETL])) == "nphjlqhgnr"
    assert name(policy()) == "jjdfdqnpnk"


def test_help_loads_nothing_heavy():
    heavy = "{'pydantic', 'numpy', 'kubernetes', 'kopf', 'aiohttp', 'yaml'}"
    code = f"import sys, dbsched_cli.main; print(sorted({heavy} & sys.modules.keys()))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
