"""What the running pods can and cannot do. Their roles are tested in tests/packaging."""

import json

import pytest

from testbed.cluster.release import NAMESPACE
from tests.cluster.shop import until

pytestmark = pytest.mark.cluster

# Each attempt asks for the value that is already there, or for a file of its own.
POWERS = """
import glob, json, os, sys

def attempt(act):
    try:
        act()
    except OSError as error:
        return error.strerror
    return "allowed"

status = dict(line.split(":", 1) for line in open("/proc/self/status"))
found = {
    "uid": os.getuid(),
    "capabilities": int(status["CapPrm"], 16),
    "noNewPrivileges": int(status["NoNewPrivs"]),
    "readOnlyRoot": bool(os.statvfs("/").f_flag & os.ST_RDONLY),
}
if pid := int(sys.argv[1]):
    weights = glob.glob("/host/cgroup/*/cpu.weight") or glob.glob("/host/cgroup/cpu/*/cpu.shares")
    found["cgroup"] = attempt(lambda: open(weights[0], "a").close())
    found["thread"] = attempt(lambda: os.setpriority(0, pid, os.getpriority(0, pid)))
print(json.dumps(found))
"""
OPERATOR_UID = 65532
POWERLESS = {"capabilities": 0, "noNewPrivileges": 1, "readOnlyRoot": True}


def powers(shop, pod, pid=0):
    enter = ("exec", "--namespace", NAMESPACE, pod["metadata"]["name"], "--")
    return json.loads(shop.kube.kubectl(*enter, "python", "-c", POWERS, str(pid)))


def postmaster(shop):
    return next(p.pid for p in shop.kernel()["orders"].processes if "fsync=off" in p.title)


def test_the_operator_has_no_privilege_and_the_agent_just_what_it_needs(enforcing):
    (operator,) = enforcing.release.pods("operator")
    assert powers(enforcing, operator) == POWERLESS | {"uid": OPERATOR_UID}

    agent = powers(enforcing, enforcing.agent(), postmaster(enforcing))
    assert (agent["cgroup"], agent["thread"], agent["readOnlyRoot"]) == ("allowed", "allowed", True)


def test_a_shadow_only_agent_sees_everything_and_can_write_nothing(enforcing):
    shop = enforcing
    shop.install(shadowOnly=True)
    until(lambda: "shadow-only" in shop.status().get("message", ""), "the policy to say so")
    until(lambda: "--shadow-only" in shop.agent()["spec"]["containers"][0]["args"], "a new agent")

    def would_change():
        return {(pod.database, each.knob) for pod in shop.live().pods for each in pod.settings}

    until(lambda: {("etl", "weight"), ("orders", "thread")} <= would_change(), "a whole plan")
    assert not shop.changed()
    assert shop.live().statement_sensor.startswith("polled: the agent may not load")

    found = powers(shop, shop.agent(), postmaster(shop))
    assert POWERLESS.items() <= found.items()
    assert found["uid"] not in (0, OPERATOR_UID), "it sees every process, and owns its user's"
    assert found["cgroup"] in ("Read-only file system", "Permission denied")
    assert found["thread"] == "Operation not permitted"
