"""etcd and kube-apiserver, with the controllers if wanted. Needs no root and no node."""

import contextlib
import socket
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from testbed import tools
from testbed.cluster.kube import Kube, eventually
from testbed.cluster.pki import Authority
from testbed.janitor import Janitor

SERVICE_RANGE = "10.96.0.0/16"
API_SERVICE_ADDRESS = "10.96.0.1"


@dataclass(frozen=True)
class Endpoint:
    """Where a control plane runs."""

    address: str
    port: int
    loopback_port: int
    """The port on the caller's loopback that leads to it."""
    enter: Sequence[str] = ()
    """A command prefix that enters its network namespace."""


class ControlPlane(Kube):
    """Started by its constructor. Each component's log is in the `logs` folder."""

    def __init__(self, janitor: Janitor, folder: Path, endpoint: Endpoint) -> None:
        self.authority = Authority(folder / "pki")
        self.server = f"https://127.0.0.1:{endpoint.loopback_port}"
        self.logs = folder / "logs"
        self.logs.mkdir(exist_ok=True)
        self._janitor = janitor
        self._endpoint = endpoint
        self._token_key = self.authority.issue("service-accounts").key
        super().__init__(self.kubeconfig_for("admin", ["system:masters"]), folder)
        self._start_etcd()
        self._start_api_server()

    def kubeconfig_for(self, user: str, groups: Sequence[str] = ()) -> Path:
        """Log in as anyone: `system:serviceaccount:NAMESPACE:NAME` has that account's roles."""
        return self.authority.kubeconfig(self.server, user, groups)

    def component_kubeconfig(self, user: str, groups: Sequence[str] = ()) -> Path:
        """The same, for a program on the control plane's own network."""
        server = f"https://{self._endpoint.address}:{self._endpoint.port}"
        return self.authority.kubeconfig(server, user, groups)

    def _start_api_server(self) -> None:
        serving = self.authority.issue(
            "kube-apiserver",
            addresses=["127.0.0.1", self._endpoint.address, API_SERVICE_ADDRESS],
            hostnames=["kubernetes.default.svc"],
        )
        kubelet_client = self.authority.issue("kube-apiserver", ["system:masters"])
        # Endpoints may not name a loopback address, and without nodes nothing needs them.
        endpoints = "none" if self._endpoint.address == "127.0.0.1" else "master-count"
        self._api_server = self._start(
            "kube-apiserver",
            "--etcd-servers=unix://etcd:0",
            f"--bind-address={self._endpoint.address}",
            f"--advertise-address={self._endpoint.address}",
            f"--secure-port={self._endpoint.port}",
            "--permit-port-sharing",
            f"--endpoint-reconciler-type={endpoints}",
            f"--tls-cert-file={serving.certificate}",
            f"--tls-private-key-file={serving.key}",
            f"--client-ca-file={self.authority.certificate}",
            f"--kubelet-client-certificate={kubelet_client.certificate}",
            f"--kubelet-client-key={kubelet_client.key}",
            "--kubelet-preferred-address-types=InternalIP",
            "--authorization-mode=Node,RBAC",
            "--enable-admission-plugins=NodeRestriction,OwnerReferencesPermissionEnforcement",
            # Without the controller manager no namespace gets the account that this one demands.
            *(["--disable-admission-plugins=ServiceAccount"] if endpoints == "none" else []),
            "--allow-privileged",
            f"--service-cluster-ip-range={SERVICE_RANGE}",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--service-account-key-file={self._token_key}",
            f"--service-account-signing-key-file={self._token_key}",
        )
        eventually(self._is_ready, "the API server")

    def start_controllers(self) -> None:
        """Garbage collection, DaemonSets, the deletion of namespaces, and the scheduler."""
        for component, flags in {
            "kube-scheduler": [],
            "kube-controller-manager": [
                "--use-service-account-credentials",
                f"--service-account-private-key-file={self._token_key}",
                f"--root-ca-file={self.authority.certificate}",
                f"--flex-volume-plugin-dir={self.scratch / 'volume-plugins'}",
            ],
        }.items():
            login = f"--kubeconfig={self.component_kubeconfig(f'system:{component}')}"
            self._start(component, login, "--leader-elect=false", "--secure-port=0", *flags)
        eventually(lambda: self.get("serviceaccount", "default"), "the controller manager")

    def _start_etcd(self) -> None:
        # Sockets in our own folder: no port to collide on, and no way in for other users.
        self._start(
            "etcd",
            "--data-dir=etcd",
            "--unsafe-no-fsync",
            "--listen-client-urls=unix://etcd:0",
            "--advertise-client-urls=unix://etcd:0",
            "--listen-peer-urls=unix://etcd-peer:0",
        )
        eventually((self.scratch / "etcd:0").exists, "etcd")

    def _start(self, component: str, *flags: str) -> subprocess.Popen[bytes]:
        command = [*self._endpoint.enter, str(tools.program(component)), *flags]
        return self._janitor.spawn(command, self.logs / component, cwd=self.scratch)

    def _is_ready(self) -> bool:
        if self._api_server.poll() is not None:
            log = (self.logs / "kube-apiserver").read_text()
            raise RuntimeError(f"kube-apiserver exited:\n{log[-2000:]}")
        return self.kubectl("get", "--raw=/readyz") == "ok" and bool(self.get("ns", "default"))


@contextlib.contextmanager
def control_plane(controllers: bool = False) -> Iterator[ControlPlane]:
    """A control plane on loopback. Nodes and pods are mere records in it."""
    with Janitor() as janitor, socket.socket() as reservation:
        # Bound but not listening: no one else is given the port, and the API server may share it.
        reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        reservation.bind(("127.0.0.1", 0))
        port = reservation.getsockname()[1]
        plane = ControlPlane(
            janitor, janitor.folder("dbsched-kube-"), Endpoint("127.0.0.1", port, port)
        )
        if controllers:
            plane.start_controllers()
        yield plane
