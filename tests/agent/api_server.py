"""The real API server as an agent meets it: with the chart's roles, over a link that can fail."""

import json
import signal
import socket
import sys
from base64 import b64encode
from contextlib import ExitStack, closing
from urllib.parse import urlsplit

import yaml

from dbsched_api import labels
from dbsched_api.kube.client import SCHEDULES
from dbsched_api.schedule import ScheduleSpec
from dbsched_api.schedule_status import ScheduleStatus
from testbed import operator
from testbed.cluster import relay
from testbed.cluster.kube import eventually
from testbed.janitor import Janitor

NODE, HOME = "rig", "agents"
CORE = f"/api/v1/namespaces/{HOME}"
PODS = "/api/v1/namespaces/default/pods"
EVENTS = "/api/v1/namespaces/default/events"


class Link:
    """A port on loopback that leads to the API server."""

    def __init__(self, janitor, log, server):
        self._janitor, self._log, self._target = janitor, log, str(urlsplit(server).port)
        # Bound but not listening, it keeps the port ours and refuses whoever calls.
        self._reservation = self._bound(0)
        self.port = self._reservation.getsockname()[1]
        self._door, self._relays = None, []

    def mend(self):
        self._door = self._door or self._bound(self.port)
        self._door.listen()
        door = self._door.fileno()
        command = [sys.executable, "-I", relay.__file__, str(door), "127.0.0.1", self._target]
        self._relays.append(self._janitor.spawn(command, self._log, pass_fds=[door]))

    def cut(self):
        while self._relays:
            self._relays[-1].kill()
            self._relays.pop().wait()
        if self._door:
            self._door.close()
        self._door = None

    def mute(self):
        """The connections that exist stay open and deliver nothing. New ones work."""
        self._relays[-1].send_signal(signal.SIGSTOP)
        self.mend()

    def close(self):
        self.cut()
        self._reservation.close()

    def _bound(self, port):
        door = socket.socket()
        door.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        door.bind(("127.0.0.1", port))
        return door


class ApiServer:
    """Also plays the operator and the kubelet, by writing what they would."""

    def __init__(self, plane):
        self.plane, self.admin = plane, operator.client_of(plane.kubeconfig)

    def __enter__(self):
        with ExitStack() as exits:
            janitor = exits.enter_context(Janitor())
            self.account_dir = janitor.folder("dbsched-account-")
            link = Link(janitor, self.account_dir / "log", self.plane.server)
            self.link = exits.enter_context(closing(link))
            self._install(exits)
            self._exits = exits.pop_all()
        return self

    def __exit__(self, *_):
        with self._exits:
            self.clear()

    @property
    def agent_options(self):
        """For `Agent`, which then starts as it would in a pod."""
        env = {
            "KUBERNETES_SERVICE_HOST": "127.0.0.1",
            "KUBERNETES_SERVICE_PORT": str(self.link.port),
        }
        env |= {"NODE_NAME": NODE, "POD_NAMESPACE": HOME}
        return {"env": env, "arguments": ["--service-account-dir", self.account_dir]}

    def clear(self):
        for path in (SCHEDULES, EVENTS, f"{CORE}/configmaps", f"{CORE}/secrets"):
            self.admin.delete(path)
        self.admin.delete(f"{PODS}?gracePeriodSeconds=0")
        self.annotate(f"/api/v1/nodes/{NODE}", {})
        self.link.cut()
        self.link.mend()

    def schedule(self, stable, candidate=None, window_s=20):
        spec = ScheduleSpec(policy="p", stable=stable, candidate=candidate, window_s=window_s)
        head = {
            "apiVersion": labels.API_VERSION,
            "kind": "NodeSchedule",
            "metadata": {"name": NODE},
        }
        return self.admin.apply(f"{SCHEDULES}/{NODE}", head | {"spec": spec.wire()})

    def status(self):
        """None until the agent has seen the present spec."""
        found = self.admin.get(f"{SCHEDULES}/{NODE}")
        if found.get("status", {}).get("observedGeneration") != found["metadata"]["generation"]:
            return None
        return ScheduleStatus.model_validate(found["status"])

    def add_pod(self, pod):
        """The server chooses a pod's uid, so the rig's is given as a static pod's would be."""
        manifest = pod.manifest()
        hashed = {"kubernetes.io/config.hash": manifest["metadata"].pop("uid")}
        manifest["metadata"]["annotations"] = hashed
        for container in (
            *manifest["spec"]["containers"],
            *manifest["status"]["containerStatuses"],
        ):
            container["image"] = "image"
        self.admin.create(PODS, manifest)
        status = {"op": "add", "path": "/status", "value": manifest["status"]}
        self.admin.patch(f"{PODS}/{pod.name}/status", [status])

    def add_record(self, name, node, namespace="default", **spec):
        """A pod with nothing behind it."""
        spec |= {"nodeName": node, "containers": [{"name": "main", "image": "image"}]}
        body = {"metadata": {"name": name}, "spec": spec}
        self.admin.create(f"/api/v1/namespaces/{namespace}/pods", body)

    def annotate(self, path, annotations):
        kept = self.admin.get(path)["metadata"].get("annotations", {})
        kept.pop(labels.OFF, None)
        change = {"op": "add", "path": "/metadata/annotations", "value": kept | annotations}
        self.admin.patch(path, [change])

    def put(self, kind, name, **fields):
        body = {"apiVersion": "v1", "kind": kind, "metadata": {"name": name}} | fields
        self.admin.apply(f"{CORE}/{kind.lower()}s/{name}", body)

    def store_model(self, digest, content):
        data = {labels.MODEL_KEY: b64encode(content).decode()}
        self.put("ConfigMap", labels.model_config_map(digest), binaryData=data)

    def events(self):
        items = self.admin.items(EVENTS, {"fieldSelector": f"source={labels.AGENT_NAME}"})
        return {(each["reason"], each["involvedObject"]["name"]) for each in items}

    def grant(self):
        self.plane.kubectl("apply", "--filename=-", stdin=self._rights)

    def _install(self, exits):
        plane, chart = self.plane, operator.ROOT / "charts/dbsched"
        parts = [f"--show-only=templates/{name}.yaml" for name in ("agent-rbac", "admission")]
        rendered = plane.helm("template", "dbsched", chart, "--namespace", HOME, *parts)
        self._rights = json.dumps(
            {
                "apiVersion": "v1",
                "kind": "List",
                "items": [*filter(None, yaml.safe_load_all(rendered))],
            }
        )
        home = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": HOME}}
        self.admin.apply(CORE, home)
        plane.apply(operator.ROOT / "crds")
        self.grant()
        exits.callback(plane.kubectl, "delete", "--filename=-", stdin=self._rights)
        self.admin.create("/api/v1/nodes", {"metadata": {"name": NODE}})
        exits.callback(self.admin.delete, f"/api/v1/nodes/{NODE}")
        self.add_record("agent", NODE, HOME, serviceAccountName=labels.AGENT_NAME)
        exits.callback(self.admin.delete, f"{CORE}/pods/agent?gracePeriodSeconds=0")

        bound = {"boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": "agent"}}
        issued = self.admin.create(
            f"{CORE}/serviceaccounts/{labels.AGENT_NAME}/token", {"spec": bound}
        )
        (self.account_dir / "token").write_text(issued["status"]["token"])
        (self.account_dir / "ca.crt").symlink_to(plane.authority.certificate)
        eventually(lambda: self.admin.get(SCHEDULES), "the CRDs to be served")
