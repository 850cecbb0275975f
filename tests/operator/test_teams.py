"""ScheduledDatabases under the real operator, on the real API server, with simulated agents."""

import time
from itertools import count

import pytest

from dbsched_api.kube.client import POLICIES, SCHEDULES, databases_in
from dbsched_api.policy_file import parse
from dbsched_api.revision import Entry, Revision
from dbsched_api.scheduled_database import MAX_PER_NAMESPACE, ScheduledDatabase
from testbed.reports import SimulatedAgent
from tests.operator.builders import ORDERS, PAUSE, canary, database, policy, shadow

pytestmark = pytest.mark.slow

RED, BLUE = "red/orders", "blue/orders"
ADMITTED = {"namespaceSelector": {"matchLabels": {"dbsched.io/team": "true"}}}


class Teams:
    def __init__(self, rig):
        self.rig, self._seeds = rig, count(100)
        rig.start()
        for name, admitted in (("red", True), ("blue", True), ("stranger", False)):
            self.label(name, admitted)

    def label(self, namespace, admitted):
        metadata = {"name": namespace, "labels": {"dbsched.io/team": str(admitted).lower()}}
        manifest = {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}
        self.rig.api.apply(f"/api/v1/namespaces/{namespace}", manifest)

    def add_node(self, node, *hosted, **labels):
        self.rig.add_node(node, **labels)
        for name in hosted:
            self.rig.agents[node].teams[name] = SimulatedAgent(next(self._seeds), self.rig.harm)

    def admit(self, steps=(), name="databases", bounds=None, databases=(), rollout=None, **spec):
        document = policy(name, steps, databases=databases, teams=ADMITTED | (bounds or {}), **spec)
        document["spec"]["rollout"] |= {"analysis": {"interval": "1s"}} | (rollout or {})
        self.rig.apply(document)

    def apply(self, name, **spec):
        """Gives the name of its revision."""
        document = database(name, **spec)
        self.rig.api.apply(self._path(name), document)
        return Revision(databases=(Entry.of(parse(ScheduledDatabase, document).entry),)).name

    def status(self, name):
        found = self.rig.api.get(self._path(name))
        status = found.get("status", {})
        return status if status.get("observedGeneration") == found["metadata"]["generation"] else {}

    def until(self, name, **fields):
        def found():
            status = self.status(name)
            conditions = {each["type"]: each["reason"] for each in status.get("conditions", ())}
            return fields.items() <= (status | conditions).items() and status

        try:
            return self.rig.until(found, f"{name} to have {fields}")
        except TimeoutError as error:
            error.add_note(str(self.status(name)))
            raise

    def entries(self, node):
        spec = self.rig.schedule(node)
        return spec and {entry.name: entry for entry in spec.whole_stable.databases}

    def modes(self, node):
        return {name: entry.mode for name, entry in (self.entries(node) or {}).items()}

    def events(self, name):
        namespace, _ = name.split("/")
        uid = self.rig.api.get(self._path(name))["metadata"]["uid"]
        query = {"fieldSelector": f"involvedObject.uid={uid}"}
        found = self.rig.api.items(f"/api/v1/namespaces/{namespace}/events", query)
        return [each["reason"] for each in found]

    def _path(self, full_name):
        namespace, name = full_name.split("/")
        return f"{databases_in(namespace)}/{name}"


@pytest.fixture
def teams(rig):
    return Teams(rig)


def test_a_node_is_given_only_what_has_pods_on_it_and_only_from_admitted_namespaces(rig, teams):
    teams.add_node("a", RED, "stranger/orders")
    teams.add_node("b", BLUE)
    teams.admit()
    for name in (RED, BLUE, "red/elsewhere", "stranger/orders"):
        teams.apply(name)
    status = teams.until(RED, phase="Healthy")
    assert (status["policy"], status["databases"][0]["enforced"]) == ("databases", 1)
    teams.until("red/elsewhere", Degraded="NoPods")
    teams.until("stranger/orders", phase="Disabled", Degraded="NotAdmitted")
    assert teams.modes("a") == {RED: "Enforce", "red/elsewhere": "Disabled"}
    assert set(teams.entries("b")) == {BLUE}
    assert "Promoted" in teams.events(RED)
    rig.until(lambda: rig.status().get("teams", {}).get("enforced") == 2, "the policy's count")
    assert rig.status()["phase"] == "Healthy"

    teams.label("red", False)
    teams.until(RED, Degraded="NotAdmitted", stableRevision=status["stableRevision"])
    rig.until(lambda: not teams.entries("a"), "the entries to be withdrawn")


def test_one_teams_harm_and_anothers_restless_edits_leave_a_third_rollout_alone(rig, teams):
    restless = "red/restless"
    for node in "ab":
        teams.add_node(node, RED, BLUE, restless)
    teams.admit([shadow("1s"), canary("100%", "10s")], databases=[ORDERS])
    harmful, good = teams.apply(RED), teams.apply(BLUE)
    rig.harm[harmful] = 20
    slos = count(10)

    def edited_until_promoted():
        teams.apply(restless, slo={"oltp": {"p99": f"{next(slos)}ms"}})
        return teams.status(BLUE).get("stableRevision") == good and rig.status().get("history")

    rig.until(edited_until_promoted, "the promotions")
    failed = teams.until(RED, phase="RolledBack")
    assert "red/orders" in failed["message"]
    assert "blue" not in str(failed)
    assert "red" not in str(teams.status(BLUE)["analysis"]["findings"]).replace("measured", "")
    assert [teams.events(BLUE).count(each) for each in ("RolloutStarted", "Superseded")] == [1, 0]
    assert (rig.events().count("RolloutStarted"), rig.events().count("Promoted")) == (1, 1)
    assert teams.events(restless).count("Superseded") > 2

    del rig.harm[harmful]
    teams.apply(RED, rollout={"retry": harmful})
    teams.until(RED, stableRevision=harmful)


def test_a_claim_beyond_the_bounds_is_refused_and_tighter_bounds_hold_at_once(rig, teams):
    teams.add_node("a", RED)
    teams.admit(bounds={"maxFloor": "10%", "classes": ["oltp", "olap"]})
    modest = teams.apply(RED, floor="10%")
    teams.until(RED, phase="Healthy")
    for claim, cause in (
        ({"floor": "11%"}, "teams.maxFloor"),
        ({"raiseLimit": {"ceiling": "200%"}}, "teams.maxRaiseLimit"),
        ({"rules": [{"class": "vector", "user": "search"}]}, "teams.classes"),
    ):
        teams.apply(RED, **claim)
        status = teams.until(RED, Degraded="ClaimRefused", stableRevision=modest)
        assert cause in status["message"]
        entry = teams.entries("a")[RED]
        assert (entry.mode, entry.floor, entry.raise_limit, entry.rules) == (
            "Enforce",
            "10%",
            None,
            (),
        )

    teams.admit([PAUSE])
    teams.apply(RED, rollout={"rollbackTo": modest})
    rig.until(lambda: teams.modes("a") == {RED: "Shadow"}, "the stable revision to be withdrawn")
    assert "stableRevision" not in teams.until(RED, Paused="PauseStep")
    assert {"StableRefused", "RollbackRefused"} <= set(teams.events(RED))


def test_a_full_namespace_refuses_its_newest_until_there_is_room(rig, teams):
    newest = "red/a-newest"
    teams.add_node("a", RED, BLUE, newest)
    teams.admit()
    teams.apply(RED)
    for number in range(MAX_PER_NAMESPACE - 1):
        teams.apply(f"red/db{number}")
    time.sleep(1.1)  # Creation times are in whole seconds.
    for name in (newest, BLUE):
        teams.apply(name)
    teams.until(newest, phase="Disabled", Degraded="TooMany")
    for name in (RED, BLUE):
        teams.until(name, phase="Healthy")
    assert newest not in teams.entries("a")

    rig.api.delete(f"{databases_in('red')}/db0")
    teams.until(newest, phase="Healthy")
    assert teams.modes("a")[newest] == "Enforce"


def test_the_policy_caps_its_teams_and_recreating_it_costs_them_no_rollout(rig, teams):
    teams.add_node("a", RED)
    teams.admit()
    revision = teams.apply(RED)
    teams.until(RED, phase="Healthy")
    for lowered in ({"mode": "Shadow"}, {"rollout": {"rollbackTo": "kernel"}}):
        teams.admit([PAUSE], **lowered)
        rig.until(lambda: teams.modes("a") == {RED: "Shadow"}, "the cap")
        teams.until(RED, phase="Shadowing", Degraded="PolicyMode")
        teams.admit([PAUSE])
        teams.until(RED, phase="Healthy")

    rig.api.delete(f"{POLICIES}/databases")
    teams.until(RED, Degraded="NotAdmitted")
    teams.admit([PAUSE])
    teams.until(RED, phase="Healthy", stableRevision=revision)
    assert teams.modes("a") == {RED: "Enforce"}


def test_a_restarted_operator_writes_nothing_to_a_settled_node(rig, teams):
    teams.add_node("a", RED, BLUE)
    teams.admit()
    teams.apply(RED)
    teams.until(RED, phase="Healthy")
    generation = rig.api.get(f"{SCHEDULES}/a")["metadata"]["generation"]
    rig.kill()
    teams.apply("stranger/orders")
    rig.start()
    teams.until("stranger/orders", Degraded="NotAdmitted")
    teams.apply("stranger/orders", floor="2%")
    teams.until("stranger/orders", Degraded="NotAdmitted")
    assert rig.api.get(f"{SCHEDULES}/a")["metadata"]["generation"] == generation


def test_a_node_whose_policy_is_in_shadow_is_no_canary(rig, teams):
    teams.add_node("a", RED, pool="a")
    teams.add_node("b", RED, pool="b")
    steps = [canary("100%", "1h")]
    teams.admit(steps, "a", mode="Shadow", nodeSelector={"matchLabels": {"pool": "a"}})
    teams.admit(steps, "b", nodeSelector={"matchLabels": {"pool": "b"}})
    teams.apply(RED)

    def tried_on(node):
        spec = rig.schedule(node)
        return spec and any(each.candidate for each in spec.team_databases)

    rig.until(lambda: tried_on("b") and teams.status(RED)["nodes"]["governed"] == 2, "a canary")
    assert (teams.status(RED)["policy"], tried_on("a")) == ("b", False)
