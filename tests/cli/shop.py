"""One node of the site: the real agent, a real PostgreSQL with a lock chain, and a batch job."""

import os
import subprocess
from base64 import b64encode
from contextlib import contextmanager
from urllib.parse import urlsplit

from dbsched_api.labels import AGENT_LABELS, AGENT_NAME, AGENT_PORT
from testbed.agent import Agent
from testbed.cgroups import Node
from testbed.cluster.network import GATEWAY
from testbed.janitor import Janitor
from testbed.postgres import Postgres
from tests.cli.site import CORE, HOME, entry

NODE = "rig"


class Shop:
    def __init__(self, site, agent, postgres, orders, etl):
        self.site, self.agent, self.postgres = site, agent, postgres
        self.orders, self.etl = orders, etl
        self.baseline = etl.cgroup.weight()

    def apply(self, mode="Enforce", **orders):
        """Its SLO is one that no host meets."""
        fields = {
            "engine": "postgresql",
            "connection": {"secretName": "orders-monitor", "port": self.postgres.port},
            "rules": [{"class": "olap", "user": "analyst"}],
            "slo": {"oltp": {"p99": "10us"}},
        }
        databases = entry(**fields | orders), entry("etl", **{"class": "background"})
        return self.site.apply(*databases, mode=mode, rollout={"steps": []})

    def until(self, probe, what):
        return self.agent.wait_until(probe, what)

    @contextmanager
    def contention(self):
        """Both pods want one CPU, so that dbsched has reason to act on any machine."""
        spin = ["taskset", "-c", max(os.sched_getaffinity(0)), "sh", "-c", "while :; do :; done"]
        spinners = [pod.spawn(spin) for pod in (self.orders, self.etl)]
        try:
            yield
        finally:
            for spinner in spinners:
                spinner.kill()
                spinner.wait()

    @contextmanager
    def lock_chain(self):
        """A report holds a lock that a transaction waits for. Yields the ids of their sessions."""
        script = "SELECT pg_backend_pid(); SELECT pg_advisory_lock(1);\n"
        sessions, pids = [], []
        try:
            for user in ("analyst", "app"):
                psql = [self.postgres.bin / "psql", "-XAtq", self.postgres.url(user)]
                pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
                sessions.append(session := subprocess.Popen(psql, text=True, **pipes))
                print(script, file=session.stdin, flush=True)
                pids.append(int(session.stdout.readline()))
                if user == "analyst":
                    session.stdout.readline()
            yield pids
        finally:
            for session in sessions:
                session.communicate()


def _record(pod):
    """The server chooses a pod's uid, so the rig's is given as a static pod's would be."""
    manifest = pod.manifest()
    metadata = manifest["metadata"]
    metadata["annotations"] = {"kubernetes.io/config.hash": metadata.pop("uid")}
    for container in (*manifest["spec"]["containers"], *manifest["status"]["containerStatuses"]):
        container["image"] = "image"
    return manifest


def agent_pod(name, node, **status):
    spec = {"nodeName": node, "serviceAccountName": AGENT_NAME}
    return {
        "metadata": {"name": name, "namespace": HOME, "labels": AGENT_LABELS},
        "spec": spec | {"containers": [{"name": "agent", "image": "dbsched"}]},
        "status": {"phase": "Running", "podIP": GATEWAY} | status,
    }


def _agent(site, account):
    """As the DaemonSet would start it, with the chart's rights."""
    site.add_pod(agent_pod("agent", NODE))
    bound = {"boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": "agent"}}
    issued = site.api.create(f"{CORE}/serviceaccounts/{AGENT_NAME}/token", {"spec": bound})
    (account / "token").write_text(issued["status"]["token"])
    (account / "ca.crt").symlink_to(site.plane.authority.certificate)
    env = {"NODE_NAME": NODE, "POD_NAMESPACE": HOME, "KUBERNETES_SERVICE_HOST": "127.0.0.1"}
    env["KUBERNETES_SERVICE_PORT"] = str(urlsplit(site.plane.server).port)
    return Agent(arguments=["--service-account-dir", account], env=env)


@contextmanager
def open_shop(site):
    site.install()
    site.clear()
    site.add_node(NODE)
    with Janitor() as janitor, Node() as node:
        folder = janitor.folder("dbsched-account-")
        orders = node.add_pod("orders", 0.1, namespace="shop")
        etl = node.add_pod("etl", 0.2, namespace="shop")
        etl.spawn(["sleep", "infinity"])
        with Postgres(container=orders.main) as postgres, _agent(site, folder) as agent:
            data = {key: b64encode(value).decode() for key, value in postgres.secret.items()}
            secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "orders-monitor"}}
            site.api.apply(f"{CORE}/secrets/orders-monitor", secret | {"data": data})
            for pod in (orders, etl):
                site.add_pod(_record(pod))
            load = ["--select-only", "--rate=200", "--client=2", "--time=3600", postgres.url()]
            janitor.spawn([postgres.bin / "pgbench", *load], folder / "pgbench")
            shop = Shop(site, agent, postgres, orders, etl)
            shop.apply("Shadow")
            door = site.expose(AGENT_PORT, urlsplit(agent.start().url).port)
            try:
                yield shop
            finally:
                door.kill()
                door.wait()
