"""The commands that reach agents through the cluster, on a real node."""

import json

import pytest

from testbed.cluster.kube import CommandFailed
from tests.cluster.shop import until

pytestmark = pytest.mark.cluster


def test_the_everyday_commands_describe_the_real_node(enforcing):
    def ask(*command):
        return json.loads(enforcing.dbsched(*command, "--output=json"))

    doctor = until(lambda: ask("doctor"), "the doctor to find no error")
    assert "Operator" in {check["reason"] for check in doctor["checks"]}
    assert "sessions and locks" in {database["sees"] for database in doctor["databases"]}
    assert {pod["database"] for pod in ask("top")["pods"]} == {"orders", "etl"}

    def source():
        work = ask("explain", "orders-0")["pod"]["classes"].get("oltp", {})
        return (work.get("latency") or {}).get("source")

    until(lambda: source() == "ebpf", "latency from the sensor, in the image and its namespaces")

    settings = until(lambda: ask("explain", "orders-0")["pod"]["settings"], "a setting")
    assert settings[0]["knob"] == "weight"
    assert int(settings[0]["baseline"]) == enforcing.baseline["orders"].weight
    with pytest.raises(CommandFailed, match="no entry of shop"):
        ask("explain", enforcing.pods()["clients"]["metadata"]["name"])

    times = {each["database"]: each["time"] for each in ask("report", "--since=1h")["databases"]}
    assert times.keys() == {"orders", "etl"}
    assert times["orders"]["running_s"] > 0
