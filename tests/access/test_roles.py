"""What the usual roles allow once the chart is installed, and what `init` does with them."""

import pytest
import yaml

from dbsched_api.policy_file import read_resources
from testbed.cluster.kube import CommandFailed, eventually
from testbed.operator import ROOT
from tests.access.conftest import HOME

pytestmark = pytest.mark.slow

AGENT = f"--as=system:serviceaccount:{HOME}:dbsched-agent"


def may(company, user, request):
    try:
        return bool(company.kubectl(user, "auth", "can-i", *request.split()))
    except CommandFailed as refusal:
        if not str(refusal).splitlines()[1].startswith(("no", "Warning")):
            raise
        return False


def test_each_role_reaches_its_own_namespace_and_none_writes_a_status(company):
    requests = {
        "list scheduleddatabases": {"vi", "ed", "ada"},
        "patch scheduleddatabases": {"ed", "ada"},
        "delete scheduleddatabases": {"ed", "ada"},
        "patch scheduleddatabases --subresource=status": set(),
        "list scheduleddatabases -n bank": set(),
        "list schedulingpolicies -A": set(),
        "list nodeschedules -A": set(),
        f"create pods --subresource=portforward -n {HOME}": set(),
    }
    users = ("vi", "ed", "ada")
    assert {r: {user for user in users if may(company, user, r)} for r in requests} == requests


def test_init_gives_a_team_what_it_can_apply_and_the_agent_that_one_secret(company):
    printed = company.dbsched("ada", "init")
    assert "warning" not in printed.stderr
    documents = list(yaml.safe_load_all(printed.stdout))
    assert [each["kind"] for each in documents] == ["ScheduledDatabase", "Role", "RoleBinding"]
    assert documents == company.json("ada", "init")["items"]
    assert "kubectl -n shop create secret generic orders-monitor" in printed.stdout
    assert f"kubectl -n {HOME}" not in printed.stdout
    assert [each.metadata.full_name for each in read_resources(printed.stdout)] == ["shop/orders"]

    company.kubectl("ada", "apply", "--filename=-", stdin=printed.stdout)
    eventually(lambda: may(company, "root", f"{AGENT} -n shop get secret/orders-monitor"), "it")
    assert not may(company, "root", f"{AGENT} -n shop get secret/other")
    assert not may(company, "root", f"{AGENT} -n shop list secrets")


def test_init_prints_a_policy_unless_the_caller_is_a_team_or_says_so(company):
    assert company.json("root", "init", "-n", "shop")["kind"] == "SchedulingPolicy"
    assert company.json("vi", "init", "-n", "shop")["kind"] == "SchedulingPolicy"
    assert company.json("ed", "init", "--policy")["kind"] == "SchedulingPolicy"
    assert company.json("vi", "init", "--team") == company.json("ed", "init")


def test_the_examples_are_valid_and_each_is_applied_by_its_owner(company):
    policy, team = (ROOT / f"examples/teams/{name}.yaml" for name in ("policy", "team"))
    assert company.dbsched("vi", "validate", policy, team).stdout.count("is valid") == 3
    company.kubectl("root", "apply", "--dry-run=server", "--filename", policy)
    company.kubectl("ada", "apply", "--dry-run=server", "--filename", team)


def test_validate_names_the_line_of_a_teams_mistake(company, tmp_path):
    text = (ROOT / "examples/teams/team.yaml").read_text()
    (file := tmp_path / "team.yaml").write_text(text.replace("  slo:", "  sol:"))
    assert (
        "line 11: spec.sol: unknown field"
        in company.dbsched("vi", "validate", file, exits=1).stderr
    )
    file.write_text(text.replace("name: etl", "name: orders"))
    refusal = company.dbsched("vi", "validate", file, exits=1).stderr
    assert "a second ScheduledDatabase is named shop/orders" in refusal
