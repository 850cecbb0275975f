"""What a user could set up in an afternoon."""

from dataclasses import dataclass

from bench.suite.peers.peer import Peer, View
from dbsched_api.classes import WorkClass


@dataclass(frozen=True)
class Weights(Peer):
    """Each pod's request is multiplied by its class's factor, whether or not the node has room."""

    oltp: float
    vector: float
    olap: float

    async def steer(self, view: View) -> None:
        factors = (self.oltp, self.vector, self.olap, 1.0)
        view.request(
            {
                name: pod.size.request_cores * factors[pod.work_class.rank]
                for name, pod in view.pods.items()
            }
        )


@dataclass(frozen=True)
class Idle(Peer):
    """`cpu.idle` on the pods of this class and of less urgent ones."""

    start: WorkClass

    async def steer(self, view: View) -> None:
        for pod in view.pods.values():
            if pod.work_class.rank >= self.start.rank:
                (pod.cgroup.path / "cpu.idle").write_text("1")

    def undo(self, view: View) -> None:
        for pod in view.pods.values():
            (pod.cgroup.path / "cpu.idle").write_text("0")
        super().undo(view)
