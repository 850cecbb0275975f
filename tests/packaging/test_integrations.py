"""What the project ships for other tools, checked with those tools."""

import importlib.metadata
import json
from pathlib import Path

import pytest
import yaml

from testbed import tools
from testbed.cluster.kube import run
from testbed.cluster.release import CHART

CHECKOUT = Path(__file__).parents[2]
ALERT_CASES = Path(__file__).with_name("alert_cases.yaml")


def test_the_chart_has_the_version_of_the_package():
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert chart["version"] == chart["appVersion"] == importlib.metadata.version("dbsched")


def test_every_alert_has_a_case_in_which_it_fires():
    (group,) = yaml.safe_load((CHART / "files/alerts.yaml").read_text())["groups"]
    firing = {
        check["alertname"]
        for case in yaml.safe_load(ALERT_CASES.read_text())["tests"]
        for check in case["alert_rule_test"]
        if check.get("exp_alerts")
    }
    assert firing == {rule["alert"] for rule in group["rules"]}


@pytest.mark.slow
def test_alerts_fire_when_they_should_and_only_then():
    assert "SUCCESS" in run(tools.program("promtool"), "test", "rules", ALERT_CASES)


@pytest.mark.slow
def test_the_release_workflow_passes_actionlint():
    actionlint = tools.program("actionlint")
    shellcheck = f"-shellcheck={actionlint.with_name('shellcheck')}"
    assert run(actionlint, shellcheck, CHECKOUT / ".github/workflows/release.yaml") == ""


def lua(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"[{lua(k)}] = {lua(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return "{" + ", ".join(map(lua, value)) + "}"
    return json.dumps(value)


def policy(phase, *true_conditions, observed=2, reason="Reason"):
    conditions = [
        {"type": name, "status": "True", "reason": reason, "message": name}
        for name in true_conditions
    ]
    status = {"phase": phase, "observedGeneration": observed, "conditions": conditions}
    return {"metadata": {"generation": 2}, "status": status}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("resource", "health"),
    [
        ({"metadata": {"generation": 1}}, "Progressing"),
        (policy("Healthy", "Ready", observed=1), "Progressing"),
        (policy("Healthy"), "Progressing"),
        (policy("Healthy", "Ready"), "Healthy"),
        (policy("Shadowing", "Ready"), "Healthy"),
        (policy("Shadowing", "Ready", "Progressing"), "Progressing"),
        (policy("Disabled", "Ready"), "Healthy"),
        (policy("Paused", "Ready"), "Suspended"),
        (policy("Healthy", "Ready", "Stopped"), "Suspended"),
        (policy("RolledBack", "Ready"), "Degraded"),
        (policy("Healthy", "Ready", "Conflict"), "Degraded"),
        (policy("Disabled", "Degraded", reason="NotAdmitted"), "Degraded"),
        (policy("Paused", "Ready", "Degraded", reason="ClaimRefused"), "Degraded"),
        (policy("Healthy", "Ready", "Degraded", reason="LimitBound"), "Healthy"),
    ],
)
def test_argo_cd_is_told_how_a_policy_stands(resource, health):
    # Argo CD runs Lua 5.1, and gives a health check none of the standard libraries' modules.
    script = f"""
        local check = assert(loadfile({lua(str(CHECKOUT / "charts/argocd/health.lua"))}))
        io.write(setfenv(check, {{obj = {lua(resource)}, ipairs = ipairs}})().status)
    """
    tools.apt("lua5.1")
    assert run("lua5.1", "-", stdin=script) == health
