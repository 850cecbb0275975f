"""Two teams on three real nodes, with rights in their own namespaces alone.

Each has PostgreSQL under load on two nodes, and they share the one in the middle. Beside them
are an idle replica, and finished Jobs that their selectors match.
"""

import json
import sys
import time
from pathlib import Path

import pytest
import yaml

from dbsched_api.kube.client import SCHEDULES
from dbsched_api.schedule import ScheduleSpec
from testbed import operator
from testbed.cluster.inspector import Inspector
from testbed.cluster.kube import CommandFailed, Kube, eventually, run
from testbed.cluster.local import local_cluster
from testbed.cluster.release import NAMESPACE, Release
from tests.operator.builders import canary, database, policy, shadow
from tests.operator.test_three_nodes import GOOD, HARMFUL, PATIENCE_S

pytestmark = pytest.mark.full

NODES = {"bakery": ["node1", "node2"], "library": ["node2", "node3"]}
ALLOW_REPLICAS = '\\! echo "host replication all all trust" >>$PGDATA/pg_hba.conf\n'
FOLLOW = "until pg_basebackup -h {} -U postgres -D $PGDATA -R -N -c fast; do sleep 1; done"


class Team:
    def __init__(self, cluster, name):
        self.name, self.kube = name, Kube(cluster.kubeconfig_for(name), cluster.scratch)
        self._inspector = Inspector(cluster)
        text = Path(__file__).with_name("three_nodes.yaml").read_text().replace("shop", name)
        namespace, files, pods = yaml.safe_load_all(text)
        namespace["metadata"]["labels"] = {"dbsched.io/team": "true"}
        for node in NODES[name]:
            cluster.kubectl("label", "node", node, f"{name}=true")
        pods["spec"]["template"]["spec"]["nodeSelector"] = {name: "true"}
        for labels in (
            pods["spec"]["selector"]["matchLabels"],
            pods["spec"]["template"]["metadata"]["labels"],
        ):
            labels["role"] = "primary"
        files["data"]["setup.sql"] += ALLOW_REPLICAS
        cluster.apply(namespace, files, pods)
        binding = "rolebinding", "team", "--clusterrole=admin", f"--user={name}"
        cluster.kubectl("create", *binding, "-n", name)

    def kubectl(self, *arguments, **options):
        return self.kube.kubectl("-n", self.name, *arguments, **options)

    def dbsched(self, *arguments):
        return run(Path(sys.executable).with_name("dbsched"), *arguments, env=self.kube.env)

    def add_replica(self, node):
        def address():
            return next((pod["status"].get("podIP") for pod in self.pods()), None)

        script = FOLLOW.format(eventually(address, "a primary")) + "; exec postgres"
        placed = json.dumps({"spec": {"nodeName": node}})
        pod = "replica", "--image=postgres:18", "--labels=app=orders", f"--overrides={placed}"
        self.kubectl("run", *pod, "--command", "--", "bash", "-c", script)
        recovering = "exec", "replica", "--", "psql", "-tAc", "SELECT pg_is_in_recovery()"
        eventually(lambda: self.kubectl(*recovering).strip() == "t", "the replica", PATIENCE_S)

    def finish_a_job(self):
        create = "create", "job", "migrate", "--image=postgres:18", "--dry-run=client", "-ojson"
        job = json.loads(self.kubectl(*create, "--", "true"))
        job["spec"]["template"]["metadata"] = {"labels": {"app": "orders"}}
        self.kubectl("apply", "--filename=-", stdin=json.dumps(job))
        self.kubectl("wait", "--for=condition=Complete", "job/migrate", "--timeout=5m")

    def grant(self):
        login = "--from-literal=username=dbsched", "--from-literal=password=throwaway"
        self.kubectl("create", "secret", "generic", "monitor", *login)
        rule = "--verb=get", "--resource=secrets", "--resource-name=monitor"
        self.kubectl("create", "role", "monitor", *rule)
        account = f"--serviceaccount={NAMESPACE}:dbsched-agent"
        self.kubectl("create", "rolebinding", "monitor", "--role=monitor", account)

    def apply(self, entry):
        spec = {key: value for key, value in entry.items() if key not in ("name", "namespace")}
        self.kube.apply(database(f"{self.name}/orders", **spec))

    def status(self):
        found = self.kube.get("sdb", "orders", self.name)
        status = found.get("status", {})
        return status if status.get("observedGeneration") == found["metadata"]["generation"] else {}

    def outcome(self):
        def ended():
            return (status := self.status()).get("phase") in ("Healthy", "RolledBack") and status

        status = eventually(ended, f"the end of {self.name}'s rollout", PATIENCE_S)
        print(time.strftime("%T"), self.name, status["phase"], status["history"][0]["message"])
        return status

    def pods(self):
        return self.kube.items("pods", self.name, "role=primary")

    def reports_yield(self):
        return all(self._inspector.view(pod).demoted for pod in self.pods())

    def events(self):
        return [each["reason"] for each in self.kube.items("events", self.name)]


@pytest.fixture
def cluster():
    with local_cluster(3) as kube:
        yield kube
        print(kube.kubectl("get", "sdb", "-A", "-owide"), Release(kube).describe())


def test_one_teams_harmful_change_is_rolled_back_while_the_others_is_promoted(cluster):
    bakery, library = teams = [Team(cluster, name) for name in NODES]
    Release(cluster).install()
    library.add_replica("node1")
    steps = [shadow("3s"), canary("100%", "30s")]
    cluster.apply(
        policy(
            databases=[],
            teams={"namespaceSelector": {"matchLabels": {"dbsched.io/team": "true"}}},
            otherPods={"class": "background"},
            model={"builtin": "hdrl"},
            rollout={"steps": steps, "analysis": {"interval": "3s"}},
        )
    )
    for team in teams:
        team.finish_a_job()
        team.grant()
        team.apply(GOOD)
    first = {}
    for team in teams:
        first[team] = team.outcome()
        assert first[team]["phase"] == "Healthy"
        assert first[team]["databases"][0]["enforced"] == (3 if team is library else 2)
        eventually(team.reports_yield, "demoted reports")

    def both_are_canaries_on_one_node():
        found = operator.client_of(cluster.kubeconfig).get(f"{SCHEDULES}/node2")
        held = [
            each.candidate for each in ScheduleSpec.model_validate(found["spec"]).team_databases
        ]
        return [each and each.role for each in held] == ["Canary", "Canary"]

    bakery.apply(HARMFUL)
    library.apply(GOOD | {"floor": "4%"})
    eventually(both_are_canaries_on_one_node, "two canaries at once")
    failed, passed = bakery.outcome(), library.outcome()
    assert failed["phase"] == "RolledBack"
    assert failed["stableRevision"] == first[bakery]["stableRevision"]
    assert "over the SLO" in failed["message"]
    assert passed["phase"] == "Healthy"
    assert passed["stableRevision"] != first[library]["stableRevision"]
    assert [library.events().count(each) for each in ("RolloutStarted", "Promoted")] == [2, 2]

    for team, other in (teams, teams[::-1]):
        eventually(team.reports_yield, "demoted reports")
        own, theirs = (
            next(p["metadata"]["name"] for p in each.pods() if p["spec"]["nodeName"] == "node2")
            for each in (team, other)
        )
        shown = team.dbsched("status", "-n", team.name) + team.dbsched(
            "explain", own, "-n", team.name
        )
        print(shown)
        assert own in shown
        assert other.name not in shown + json.dumps(team.status()) + team.kubectl("get", "events")
        with pytest.raises(CommandFailed):
            team.dbsched("explain", theirs, "-n", other.name)
        for forbidden in (
            ("get", "sdb", "-n", other.name),
            ("get", "nodeschedules"),
            (
                "patch",
                "sdb",
                "orders",
                "-n",
                team.name,
                "--subresource=status",
                "--type=merge",
                "-p{}",
            ),
        ):
            with pytest.raises(CommandFailed, match="orbidden"):
                team.kube.kubectl(*forbidden)
