"""A real API server and real cgroups, on which any release can be run.

Nothing here imports dbsched. It uses Helm, the command line, the API and the agent's endpoints.
There is no kubelet, so the operator and the agent are started as their pods would start them.
"""

import gzip
import json
import os
import signal
import socket
import urllib.request
from contextlib import suppress
from urllib.parse import urlsplit

import psutil

from testbed.cluster.kube import eventually, run

HOME, NODE, POLICY = "dbsched", "rig", "shop"
SPIN = "while :; do :; done"
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Workload:
    """On one CPU, `orders` runs transactions and a report, and `etl` a batch job."""

    def __init__(self, node, folder):
        pin = ["taskset", "--cpu-list", str(max(os.sched_getaffinity(0)))]
        (folder / "report").symlink_to("/bin/sh")
        self.pods = orders, etl = node.add_pod("orders", 1), node.add_pod("etl", 1)
        etl.spawn([*pin, "sh", "-c", SPIN])
        both = f"({SPIN}) & {folder / 'report'} -c '{SPIN}' & wait"
        main = psutil.Process(orders.spawn([*pin, "sh", "-c", both]).pid)
        (self._report,) = eventually(
            lambda: [each.pid for each in main.children() if each.name() == "report"], "the report"
        )
        self.baseline = self.settings()

    def settings(self):
        report = os.sched_getscheduler(self._report), os.getpriority(os.PRIO_PROCESS, self._report)
        pods = {pod.name: (pod.cgroup.weight(), pod.cgroup.quota_us()) for pod in self.pods}
        return pods | {"report": report}

    def enforced(self):
        now, baseline = self.settings(), self.baseline
        return now["etl"][0] < baseline["etl"][0] and now["report"] != baseline["report"]


class Site:
    def __init__(self, janitor, plane, workload):
        self._janitor, self.plane, self.workload = janitor, plane, workload
        self.folder = janitor.folder("dbsched-upgrade-")
        self.release = self.operator = self.agent = self._agent_port = None
        plane.apply({"apiVersion": "v1", "kind": "Node", "metadata": {"name": NODE}})
        for pod in workload.pods:
            self._add_pod(pod.manifest())

    def install(self, release):
        """Or upgrade, with the documented command."""
        self.release = release
        self.plane.helm(
            *("upgrade", "--install", "dbsched", release.chart, "--reset-then-reuse-values"),
            *("--namespace", HOME, "--create-namespace", "--set", "agent.maxUnavailable=1"),
        )
        self.plane.kubectl("wait", "--for=condition=Established", "crds", "--all")

    def dbsched(self, *arguments):
        env = self.release.env | {"KUBECONFIG": str(self.plane.kubeconfig)}
        return run(self.release.dbsched, *arguments, env=env)

    def apply(self, **spec):
        head = {"apiVersion": "dbsched.io/v1alpha1", "kind": "SchedulingPolicy"}
        self.plane.apply(head | {"metadata": {"name": POLICY}, "spec": spec})

    def status(self):
        """Empty until the operator has seen the present spec."""
        policy = self.plane.get("schedulingpolicy", POLICY)
        status = policy.get("status", {})
        return (
            status if status.get("observedGeneration") == policy["metadata"]["generation"] else {}
        )

    def until_phase(self, phase):
        return eventually(lambda: (s := self.status()).get("phase") == phase and s, phase)

    def start_operator(self):
        template = self.folder / "agent.yaml"
        stored = self.plane.get("configmap", "dbsched-agent-template", HOME)
        template.write_text(stored["data"]["agent.yaml"])
        account = self.plane.kubeconfig_for(f"system:serviceaccount:{HOME}:dbsched-operator")
        flags = ["--namespace", HOME, "--deployment=dbsched-operator", "--agent-template", template]
        self.operator = self._start("operator", flags, KUBECONFIG=str(account))

    def start_agent(self, api_server_away=False):
        account = self.folder / "account"
        if not account.exists():
            self._make_account(account)
        self._agent_port, closed_port = _free_port(), _free_port()
        port = closed_port if api_server_away else urlsplit(self.plane.server).port
        flags = ["--state-dir", self.folder / "state", "--service-account-dir", account]
        flags += ["--node", NODE, "--namespace", HOME, f"--listen=127.0.0.1:{self._agent_port}"]
        server = {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": str(port)}
        self.agent = self._start("agent", flags, **server)
        eventually(lambda: self.get("/readyz"), "the agent to be ready")

    def until_enforcing(self, revision):
        def enforcing():
            return self.live().get("revision") == revision and self.workload.enforced()

        eventually(enforcing, f"{revision} to be enforced")

    def kill_agent_while_it_enforces(self):
        """It is frozen first, since a floor can lift the report at any tick."""

        def caught():
            self.agent.send_signal(signal.SIGSTOP)
            os.waitid(os.P_PID, self.agent.pid, os.WSTOPPED)
            return self.workload.enforced() or self.agent.send_signal(signal.SIGCONT)

        eventually(caught, "a weight and a demotion")
        stop(self.agent, signal.SIGKILL)

    def get(self, path):
        """None while the agent does not answer."""
        url = f"http://127.0.0.1:{self._agent_port}{path}"
        with suppress(OSError), _DIRECT.open(url, timeout=60) as response:
            return response.read()
        return None

    def live(self):
        return json.loads(self.get("/live") or "{}")

    def records(self, path):
        return [json.loads(line) for line in gzip.decompress(self.get(path)).splitlines()]

    def logs(self):
        return "\n".join(path.read_text() for path in sorted(self.folder.glob("*.log")))

    def _start(self, command, flags, **env):
        log, env = self.folder / f"{command}.log", self.release.env | env
        return self._janitor.spawn([self.release.dbsched, command, *flags], log, env=env)

    def _add_pod(self, manifest):
        """The server chooses a pod's uid, so the rig's is given as a static pod's would be."""
        metadata = manifest["metadata"]
        metadata["annotations"] = {"kubernetes.io/config.hash": metadata.pop("uid")}
        for each in (*manifest["spec"]["containers"], *manifest["status"]["containerStatuses"]):
            each["image"] = "image"
        self.plane.apply(manifest)
        status = json.dumps({"status": manifest["status"]})
        self.plane.kubectl("patch", "pod", metadata["name"], "--subresource=status", "-p", status)

    def _make_account(self, folder):
        """The token names the agent's pod, and so its node."""
        spec = {"nodeName": NODE, "serviceAccountName": "dbsched-agent"}
        spec["containers"] = [{"name": "agent", "image": "image"}]
        metadata = {"name": "agent", "namespace": HOME}
        self.plane.apply({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
        bound = ("--bound-object-kind=Pod", "--bound-object-name=agent")
        token = self.plane.kubectl("create", "token", "dbsched-agent", "-n", HOME, *bound)
        folder.mkdir()
        (folder / "token").write_text(token.strip())
        (folder / "ca.crt").symlink_to(self.plane.authority.certificate)


def stop(process, how=signal.SIGTERM):
    process.send_signal(how)
    process.wait(90)


def _free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
