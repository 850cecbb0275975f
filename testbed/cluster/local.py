"""A whole cluster on this host. Any number may run at once, and none outlives its caller."""

import contextlib
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from testbed import tools
from testbed.cluster import daemons, guest_node, images, node
from testbed.cluster.control_plane import ControlPlane
from testbed.cluster.kube import eventually
from testbed.cluster.network import Network
from testbed.janitor import Janitor


class LocalCluster(ControlPlane):
    def __init__(self, janitor: Janitor, archives: Sequence[Future[Path]]) -> None:
        """Nodes are given each of the image `archives`, which may still be being built."""
        folder = janitor.folder("dbsched-kube-")
        (folder / "logs").mkdir()
        self._archives = archives
        self._lan = Network(janitor, folder / "logs")
        self.nodes: dict[str, node.Node] = {}
        super().__init__(janitor, folder, self._lan.endpoint)
        self._lan.start_dns(self.component_kubeconfig("coredns", ["system:masters"]))
        self.start_controllers()

    def add_nodes(self, count: int) -> None:
        """Join nodes, named node1 and up, and wait until they can run pods."""
        numbers = range(len(self.nodes) + 1, len(self.nodes) + 1 + count)
        joining = [node.Node(self._janitor, self, self._lan, number) for number in numbers]
        self.nodes |= {new.name: new for new in joining}
        with ThreadPoolExecutor() as pool:
            list(pool.map(self._prepare, joining))

    def add_guest(self) -> str:
        """Join an emulated node with systemd and cgroup v2, once the others have, and name it.

        It starts with a copy of the first node's runtime, which must not have run a pod yet.
        """
        store = self.nodes["node1"].image_store
        guest = guest_node.GuestNode(self._janitor, self, self._lan, len(self.nodes) + 1, store)
        eventually(lambda: guest.is_up() and self._takes_pods(guest.name), guest.name, 600)
        return guest.name

    def _prepare(self, new: node.Node) -> None:
        for archive in self._archives:
            new.load(archive.result())
        eventually(lambda: self._takes_pods(new.name), new.name)

    def _takes_pods(self, name: str) -> bool:
        """The taint goes a moment after the node turns Ready."""
        return not self.get("node", name)["spec"].get("taints")


@contextlib.contextmanager
def local_cluster(nodes: int = 1, with_dbsched: bool = True) -> Iterator[LocalCluster]:
    """Nodes hold the PostgreSQL image and, unless told not to, one built from this checkout."""
    tools.require_root("a local cluster")
    tools.apt(*daemons.PACKAGES, *images.PACKAGES)
    with Janitor() as janitor:
        with ThreadPoolExecutor(1) as builder:
            archives = [builder.submit(images.pause), builder.submit(images.postgres)]
            if with_dbsched:
                archive = janitor.folder("dbsched-image-") / "dbsched.tar"
                archives.append(builder.submit(images.dbsched, archive))
            cluster = LocalCluster(janitor, archives)
            cluster.add_nodes(nodes)
        yield cluster
