"""`status`, `doctor` and steering. With no node, a rollout of pauses alone needs no agent."""

from types import SimpleNamespace

import pytest

from dbsched_api.kube.client import DATABASES, databases_in
from dbsched_api.labels import API_VERSION
from dbsched_cli import teams
from dbsched_cli.teams import MOST_NAMED
from testbed.cluster.kube import eventually
from tests.access.conftest import HOME

pytestmark = pytest.mark.slow

PAUSE = {"pause": {}}


def test_a_team_sees_its_own_and_is_told_what_it_lacks_for_more(company):
    assert "shop has no ScheduledDatabase; dbsched init" in company.dbsched("vi", "status").stdout
    company.claim("bank/ledger")
    company.claim("shop/orders")
    assert "NotAdmitted" in company.dbsched("vi", "status").stdout
    company.admit()
    eventually(lambda: company.status("shop/orders").get("policy"), "its admission", 60)

    for user, *words in (("vi",), ("vi", "orders"), ("ed", "-n", "shop"), ("root", "shop/orders")):
        shown = company.dbsched(user, "status", *words)
        assert "Admitted by teams" in " ".join(shown.stdout.split())
        assert ("shop/orders" in shown.stdout, "ledger" in shown.stdout) == (True, False)
        assert not shown.stderr
    (own,) = company.json("root", "status", "-n", "shop")["scheduledDatabases"]
    assert (own["metadata"]["name"], "records" in own["status"]) == ("orders", False)
    assert "did you mean 'orders'" in company.dbsched("vi", "status", "ordres", exits=1).stderr
    for words in (("status", "-n", "bank"), ("pause", "bank/ledger"), ("rollback", "-n", "bank")):
        assert "If bank is not yours" in company.dbsched("ada", *words, exits=1).stderr
    assert 'User "vi" cannot patch' in company.dbsched("vi", "pause", exits=1).stderr


def test_a_team_steers_its_own_rollout_and_no_other(company):
    company.admit(PAUSE)
    for name in ("bank/ledger", "shop/orders"):
        candidate = company.claim(name, mode="Enforce")["candidateRevision"]

    def steer(*words, exits=0):
        return company.dbsched("ed", *words, "--timeout=1m", exits=exits).output

    assert "Step 1 of 1, running for" in company.dbsched("ed", "status").stdout
    assert "dbsched promote passes" in steer("resume", exits=1)
    assert "Paused shop/orders" in steer("pause")
    assert "Resumed shop/orders" in steer("resume", "orders")
    assert "back to kernel" in steer("rollback", "shop/orders")
    assert f"Started {candidate} again" in steer("retry", "-n", "shop")
    steer("promote")
    assert company.status("shop/orders")["stableRevision"] == candidate
    assert company.status("bank/ledger")["phase"] == "Paused"


def test_an_administrator_sees_counts_and_those_in_trouble_however_many_there_are(company):
    company.admit(maxFloor="5%")
    greedy = {"podSelector": {"matchLabels": {"a": "b"}}, "engine": "generic", "class": "oltp"}
    head = {
        "apiVersion": API_VERSION,
        "kind": "ScheduledDatabase",
        "spec": greedy | {"floor": "9%"},
    }
    for number in range(MOST_NAMED + 4):
        company.api.create(databases_in("bank"), head | {"metadata": {"name": f"db-{number}"}})
    company.claim("shop/orders", floor="9%")

    def summary():
        found = company.json("root", "status", "-n", HOME)["teams"]
        return found["troubled"] == MOST_NAMED + 5 and found

    found = eventually(summary, "every refusal", 60)
    assert (found["databases"], found["namespaces"]) == (MOST_NAMED + 5, 2)
    assert len(found["examples"]) == MOST_NAMED
    assert found["examples"][0]["reason"] == "ClaimRefused"
    assert found["examples"][-1]["database"] == "shop/orders"
    shown = company.dbsched("root", "status").stdout
    assert "25 ScheduledDatabases in 2 namespaces" in shown
    assert "and 5 more" in shown
    checks = company.json("root", "doctor", exits=None)["checks"]
    assert {c["level"] for c in checks if "ScheduledDatabase" in c["subject"]} == {"warning"}
    assert any("5 more are in trouble" in each["message"] for each in checks)


def test_a_spec_that_the_command_cannot_read_hides_no_other(company):
    for name in ("bank/ledger", "shop/orders"):
        company.claim(name)
    stored = company.api.items(DATABASES, {})
    stored[0]["spec"]["ofANewerRelease"] = True
    found = teams.read(SimpleNamespace(scan=lambda _: stored), "shop")
    assert [each.metadata.full_name for each in found.databases] == ["shop/orders"]
    assert "spec.ofANewerRelease" in teams.summarise(found).examples[0].message


def test_an_administrator_stops_one_teams_database_by_its_full_name(company):
    company.admit()
    company.claim("shop/orders")
    refusal = company.dbsched("root", "stop", "shop/ordres", exits=1).stderr
    assert "did you mean 'shop/orders'" in refusal
    assert (
        "dbsched stop --clear shop/orders" in company.dbsched("root", "stop", "shop/orders").stdout
    )
    eventually(lambda: "DatabaseStopped" in company.dbsched("vi", "status").stdout, "the stop", 60)
    company.dbsched("ada", "stop", "--clear", "shop/orders", exits=1)
    company.dbsched("root", "stop", "--clear", "shop/orders")
