"""A team with rights in its namespace alone, on a real node beside another team."""

import json
import sys
from pathlib import Path

import pytest
import yaml

from dbsched_api.labels import API_VERSION
from testbed.cluster.kube import CommandFailed, Kube, run
from tests.cluster.shop import CHECKOUT, until

pytestmark = pytest.mark.cluster


class Member(Kube):
    """Logs in with a token, as one does in most clusters."""

    def __init__(self, kube, namespace, role):
        name = f"a-team-{role}"
        kube.kubectl("create", "serviceaccount", name, "-n", namespace)
        grant = f"--clusterrole={role}", f"--serviceaccount={namespace}:{name}"
        kube.kubectl("create", "rolebinding", name, "-n", namespace, *grant)
        config = json.loads(kube.kubectl("config", "view", "--minify", "--flatten", "-ojson"))
        token = kube.kubectl("create", "token", name, "-n", namespace).strip()
        config["users"][0]["user"] = {"token": token}
        config["contexts"][0]["context"]["namespace"] = namespace
        super().__init__(kube.scratch / f"{namespace}-{role}.kubeconfig", kube.scratch)
        self.kubeconfig.write_text(json.dumps(config))

    def dbsched(self, *arguments):
        return run(Path(sys.executable).with_name("dbsched"), *arguments, env=self.env)


@pytest.fixture
def teams(shop):
    """The shop's administrator, and the editor of a bank whose miner keeps the node busy."""
    kube = shop.kube
    shop.install()
    kube.kubectl("delete", "schedulingpolicies", "--all")
    kube.kubectl("create", "namespace", "bank")
    try:
        kube.kubectl("label", "namespace", "shop", "bank", "dbsched.io/team=true")
        kube.apply(CHECKOUT / "examples/teams/policy.yaml")
        members = Member(kube, "shop", "admin"), Member(kube, "bank", "edit")
        orders = kube.get("pod", "orders-0", "shop")["spec"]
        main = {"name": "main", "image": orders["containers"][0]["image"]}
        main |= {"command": ["sha256sum", "/dev/zero"], "resources": {"requests": {"cpu": "50m"}}}
        spec = {"containers": [main], "nodeName": orders["nodeName"]}
        spec["terminationGracePeriodSeconds"] = 0
        metadata = {"name": "miner", "labels": {"app": "miner"}}
        members[1].apply({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
        yield members
    finally:
        kube.kubectl("delete", "namespace", "bank", "--wait=false")
        kube.kubectl("delete", "schedulingpolicies,scheduleddatabases", "--all", "-A")
        kube.kubectl("label", "namespace", "shop", "dbsched.io/team-")


def test_a_team_brings_its_database_and_sees_its_own_statements_and_no_one_elses(teams):
    ours, theirs = teams
    login = "--from-literal=username=dbsched", "--from-literal=password=quickstart"
    ours.kubectl("create", "secret", "generic", "orders-monitor", *login)
    printed = ours.dbsched("init").replace(
        "# slo: {oltp: {p99: 50ms}}", "slo: {oltp: {p99: 100us}}"
    )
    assert next(yaml.safe_load_all(printed))["spec"]["slo"]
    ours.kubectl("apply", "--filename=-", stdin=printed)
    spec = {"podSelector": {"matchLabels": {"app": "miner"}}, "engine": "generic", "class": "olap"}
    head = {"apiVersion": API_VERSION, "kind": "ScheduledDatabase", "metadata": {"name": "miner"}}
    theirs.apply(head | {"spec": spec})

    def showing(member, words, *arguments):
        def probe():
            found = member.dbsched(*arguments)
            return words in found and found

        return until(probe, f"{words!r} from {' '.join(arguments)}")

    seen = [
        showing(ours, "watching 1 pod", "status"),
        showing(ours, "user analyst", "explain", "orders-0"),
        showing(ours, "(other namespaces)", "explain", "orders-0", "--since=5m"),
        showing(ours, "analyst", "top", "-o=json"),
    ]
    assert not any(word in "".join(seen) for word in ("bank", "miner", "kube-system"))
    seen = [
        showing(theirs, "bank/miner", "explain", "miner"),
        showing(theirs, "bank/miner", "top", "-o=json"),
    ]
    assert not any(word in "".join(seen) for word in ("shop", "orders", "analyst"))

    for words in (("status", "shop/orders"), ("explain", "shop/orders-0")):
        with pytest.raises(CommandFailed, match="forbidden"):
            theirs.dbsched(*words)
    with pytest.raises(CommandFailed, match="takes the role edit or admin"):
        theirs.dbsched("explain", "shop/orders-0", "--since=5m")
    etl = ours.items("pods", "shop", "app=etl")[0]["metadata"]["name"]
    with pytest.raises(CommandFailed, match="no ScheduledDatabase of its namespace selects it"):
        ours.dbsched("explain", etl)
