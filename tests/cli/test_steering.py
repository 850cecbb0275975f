"""Steering the real operator. With no node, a rollout of pauses alone needs no agent."""

import json
import signal
import subprocess

import pytest

from dbsched_api.kube.client import SCHEDULES
from testbed.agent import DBSCHED
from testbed.cluster.kube import eventually
from tests.cli.site import HOME, entry

pytestmark = pytest.mark.slow

PAUSE = {"pause": {}}


def enforce(site, floor, *steps):
    """Returns the revision. Each floor makes another."""
    status = site.apply(entry(floor=floor), mode="Enforce", rollout={"steps": list(steps)})
    return status.get("candidateRevision") or status["stableRevision"]


def refusal(site, *arguments):
    return site.dbsched(*arguments, exits=1).stderr


def test_each_promote_passes_one_pause(site):
    revision = enforce(site, "5%", PAUSE, PAUSE)
    assert "pause until dbsched promote  running for" in site.dbsched("status").stdout
    assert "dbsched promote passes" in refusal(site, "resume")
    assert "has not been rolled back" in refusal(site, "retry")

    site.dbsched("pause")
    assert "run dbsched resume first" in refusal(site, "promote")
    site.dbsched("resume")
    assert f"Promoted {revision}" in site.dbsched("promote").stdout
    assert site.status()["progress"]["step"] == 1
    site.dbsched("promote", "databases")
    assert site.status()["stableRevision"] == revision
    assert "has no candidate to promote" in refusal(site, "promote")
    assert "was not paused" in site.dbsched("resume").stdout


def test_rollback_ends_a_rollout_and_retry_starts_it_again_as_often_as_asked(site):
    stable = enforce(site, "5%")
    candidate = enforce(site, "6%", PAUSE)
    for _ in range(2):
        assert f"back to {stable}" in site.dbsched("rollback").stdout
        assert site.status()["phase"] == "RolledBack"
        assert "run dbsched retry" in refusal(site, "promote")
        assert "give --to: kernel" in refusal(site, "rollback")
        assert f"Started {candidate} again" in site.dbsched("retry").stdout
        assert site.status()["phase"] == "Paused"


def test_rollback_goes_back_through_the_history(site):
    first, second, _ = (enforce(site, floor) for floor in ("5%", "6%", "7%"))
    assert "is not a promoted revision" in refusal(site, "rollback", "--to", "nothing")
    for options, stable in (([], second), (["--to", first], first), (["--to", "kernel"], None)):
        site.dbsched("rollback", *options)
        assert site.status().get("stableRevision") == stable
    assert "nothing to roll back" in refusal(site, "rollback")


def test_what_no_agent_has_confirmed_is_no_success(site):
    site.add_node("silent")
    enforce(site, "5%")
    eventually(lambda: site.api.get(f"{SCHEDULES}/silent"), "the node to be governed")
    assert "from silent" in refusal(site, "stop", "--timeout=1ms")
    assert list(site.json("status")["stops"]) == ["fleet"]

    def unconfirmed():
        return "not every node" in refusal(site, "rollback", "--to=kernel", "--timeout=2s")

    eventually(unconfirmed, "the operator to act in time")


def test_a_policy_is_named_when_there_are_several(site):
    assert "dbsched init writes one" in site.dbsched("status").stdout
    assert "dbsched init writes one" in refusal(site, "pause")
    site.apply(name="east")
    site.apply(name="west")
    assert "name one: east, west" in refusal(site, "pause")
    assert "did you mean 'west'" in refusal(site, "status", "wets")
    site.dbsched("pause", "west")
    paused = [each["spec"]["rollout"]["paused"] for each in site.json("status")["policies"]]
    assert paused == [False, True]


def test_stops_are_set_and_cleared_one_by_one_and_their_reason_stays_text(site):
    site.apply()
    site.dbsched("stop", "orders")
    site.dbsched("stop", "--reason", "[/bold] :smile: \x1b[2J")
    assert "the whole fleet, [/bold] :smile: \ufffd[2J (set by" in site.dbsched("status").stdout
    assert "did you mean 'orders'" in refusal(site, "stop", "ordres")
    assert "not installed in the namespace default" in refusal(site, "stop", "-n", "default")

    assert "Still stopped: database orders" in site.dbsched("stop", "--clear").stdout
    assert "dbsched stop --clear orders" in refusal(site, "stop", "--clear")
    site.dbsched("stop", "--clear", "orders")
    assert site.json("status")["stops"] == {}


def test_the_right_to_edit_the_off_switch_is_enough_to_stop(site):
    rights = "", ["configmaps"], ["get", "create", "patch"]
    login = site.login("on-call", rights, namespace=HOME)

    def stopped():
        result = site.dbsched("stop", "orders", "-n", HOME, kubeconfig=login, exits=None)
        return "Set the stop" in result.stdout and result

    result = eventually(stopped, "the role to take effect")
    assert (result.exit_code, "is as you asked, but" in result.stderr) == (1, True)
    site.dbsched("stop", "-n", HOME, "--timeout=0s", kubeconfig=login)


def test_watch_prints_each_change_until_it_is_interrupted(site):
    site.apply()
    command = [DBSCHED, "status", "--watch", "-o", "json"]
    with subprocess.Popen(
        command,
        env=site.plane.env,
        stdout=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as watch:
        try:
            phases = (json.loads(line)["policies"][0]["status"]["phase"] for line in watch.stdout)
            assert next(phases) == "Shadowing"
            site.apply(mode="Disabled")
            assert "Disabled" in phases
        finally:
            watch.send_signal(signal.SIGINT)
    assert watch.returncode == 0


def test_an_absent_operator_is_reported(site):
    site.apply()
    site.stop_operator()
    assert "the operator has not acted within 1s" in refusal(site, "pause", "--timeout=1s")
    assert "has not seen the latest edit" in site.dbsched("status").stdout
    assert "has not seen the latest edit" in refusal(site, "promote")
    assert "did not wait" in site.dbsched("resume", "--timeout=0s").stdout
