"""A cluster's private network: a bridge in a namespace of its own, with no route out.

The control plane and DNS are on the bridge at 10.99.0.1. Node N is 10.99.0.(10+N), and its pods
are in 10.244.N.0/24. A relay on the caller's loopback is the only way in.
"""

import socket
import sys
from collections.abc import Sequence
from pathlib import Path

from testbed import tools
from testbed.cluster.control_plane import SERVICE_RANGE, Endpoint
from testbed.cluster.kube import eventually, run
from testbed.janitor import Janitor

GATEWAY = "10.99.0.1"
NODE_RANGE = "10.99.0.0/24"
POD_RANGE = "10.244.0.0/16"
_API_PORT = 6443


def node_address(number: int) -> str:
    return f"10.99.0.{10 + number}"


def pod_range(number: int) -> str:
    return f"10.244.{number}.0/24"


def node_setup(number: int) -> list[str]:
    """The commands of `ip` that put a node on the network."""
    return [
        f"address add {node_address(number)}/24 dev eth0",
        "link set eth0 up",
        f"route add {POD_RANGE} via {GATEWAY}",
        f"route add {SERVICE_RANGE} dev eth0",
    ]


class Namespace:
    """A network namespace, held open by an idle process."""

    def __init__(self, janitor: Janitor, log: Path) -> None:
        self._janitor = janitor
        self.pid = janitor.spawn(["unshare", "--net", "sleep", "infinity"], log).pid
        path = Path(f"/proc/{self.pid}/ns/net")
        ours = Path("/proc/self/ns/net").readlink()
        eventually(lambda: path.readlink() != ours, "a network namespace")
        self.enter = ("nsenter", f"--net={path}")
        self.ip("link set lo up")

    def ip(self, *commands: str) -> None:
        run(*self.enter, "ip", "-batch", "-", stdin="\n".join(commands) + "\n")

    def relay(self, host: str, port: int, log: Path, prefix: Sequence[str] = ()) -> int:
        """The port on the caller's loopback that leads to this address inside."""
        # A socket stays in the namespace that made it, whichever process holds it.
        with socket.create_server(("127.0.0.1", 0)) as door:
            relay = [sys.executable, "-P", str(Path(__file__).with_name("relay.py"))]
            command = [*prefix, *self.enter, *relay, str(door.fileno()), host, str(port)]
            self._janitor.spawn(command, log, pass_fds=[door.fileno()])
            return int(door.getsockname()[1])


class Network:
    def __init__(self, janitor: Janitor, logs: Path) -> None:
        self._janitor = janitor
        self._logs = logs
        self._hub = Namespace(janitor, logs / "network")
        self._hub.ip(
            # A bridge with no address of its own changes it whenever a node joins.
            "link add lan address 02:00:00:00:00:01 type bridge",
            f"address add {GATEWAY}/24 dev lan",
            "link set lan up",
        )
        run(*self._hub.enter, "sysctl", "net.ipv4.ip_forward=1")
        door = self._hub.relay(GATEWAY, _API_PORT, logs / "relay")
        self.endpoint = Endpoint(GATEWAY, _API_PORT, door, self._hub.enter)

    def attach(self, number: int) -> Namespace:
        """The namespace for a new node."""
        node = Namespace(self._janitor, self._logs / "network")
        self._plug_in(number, f"link add node{number} type veth peer name eth0 netns {node.pid}")
        node.ip(*node_setup(number))
        run(*node.enter, "sysctl", "net.ipv4.ip_forward=1")
        return node

    def attach_guest(self, number: int) -> str:
        """The name of a tap device for a new node, in the control plane's namespace."""
        self._plug_in(number, f"tuntap add node{number} mode tap")
        return f"node{number}"

    def _plug_in(self, number: int, add_device: str) -> None:
        self._hub.ip(
            add_device,
            f"link set node{number} master lan up",
            f"route add {pod_range(number)} via {node_address(number)}",
        )

    def start_dns(self, kubeconfig: Path) -> None:
        config = kubeconfig.with_suffix(".corefile")
        config.write_text(f"""
            . {{
                kubernetes cluster.local {{
                    kubeconfig {kubeconfig} rig
                }}
            }}
        """)
        command = [*self._hub.enter, str(tools.program("coredns")), "-conf", str(config)]
        self._janitor.spawn(command, self._logs / "coredns")
