"""Reads the agents' own endpoints, through the API server's pod proxy and port-forward."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import TypeVar
from urllib.parse import urlencode

from dbsched_api import live, records
from dbsched_api.gain import TURNS_PATH, Turn, read_turns
from dbsched_api.gateway import MOST_NODES_SEARCHED
from dbsched_api.kube import port_forward
from dbsched_api.kube.client import ApiError, Json, Query
from dbsched_api.labels import AGENT_LABELS, AGENT_PORT, PRIVATE_PORT
from dbsched_api.periods import PERIODS_PATH, Period, read_periods
from dbsched_api.trace import TRACE_PATH
from dbsched_cli.cluster import Cluster, Refused, segment
from dbsched_cli.errors import Failure, listed, unknown
from dbsched_cli.installation import parse
from dbsched_cli.workloads import is_finished
from dbsched_operator.daemonset import node_of, trouble_of

T = TypeVar("T")

_AT_ONCE = 16
_MAX_STATE_BYTES = 8 << 20


class Agents:
    def __init__(self, cluster: Cluster, home: str, node: str | None = None) -> None:
        """With a `node`, the others' agents are looked up only if none runs there."""
        self._cluster, self._path = cluster, f"/api/v1/namespaces/{segment(home)}/pods"
        selector = ",".join(f"{key}={value}" for key, value in AGENT_LABELS.items())
        scan = partial(cluster.scan, self._path, labelSelector=selector)
        there = scan(fieldSelector=f"spec.nodeName={node}") if node else ()
        found = list(filter(_stays, there)) or scan()
        # A node may also have one that is leaving or was evicted. The last wins.
        pods = sorted(found, key=lambda pod: (not is_finished(pod), _stays(pod)))
        self.pods: dict[str, Json] = {at: pod for pod in pods if (at := node_of(pod))}
        """By node."""
        self._unnamed: set[str] = set()

    def choose(self, node: str | None) -> str:
        """This node, or the only one that has an agent."""
        if not self.pods:
            raise Failure("no agent is running; they start on the nodes that a policy selects")
        if node is None and len(self.pods) > 1:
            raise Failure(f"several nodes have agents, so name one: {listed(self.pods)}")
        if node is not None and node not in self.pods:
            raise unknown("agent on the node", node, self.pods)
        return node or next(iter(self.pods))

    def state(self, node: str) -> live.NodeState:
        return parse(live.NodeState, self._read(node, live.LIVE_PATH), f"the agent on {node}")

    def named_state(self, node: str) -> live.NodeState:
        """With who each session is, for someone who may see that."""
        if node not in self._unnamed:
            try:
                answer = self._read_private(node, live.LIVE_PATH, {}, 3)
                return parse(live.NodeState, answer, f"the agent on {node}")
            except Failure:
                self._unnamed.add(node)
        return self.state(node)

    def changes(self, node: str, pod: str) -> list[live.Change]:
        answer = self._read(node, live.CHANGES_PATH, {"pod": pod})
        return parse(live.Changes, answer, f"the agent on {node}").changes

    def history(self, node: str, since_s: float) -> Iterator[live.Interval]:
        answer = self._read(node, live.HISTORY_PATH, {"since": int(since_s)}, 60, records.MAX_BYTES)
        with _parsing(node, "a history"):
            yield from live.read_history(answer, lazily=True)

    def turns(self, node: str) -> list[Turn]:
        answer = self._read(node, TURNS_PATH, None, 60, records.MAX_BYTES)
        with _parsing(node, "windows"):
            return list(read_turns(answer))

    def trace(self, node: str, since_s: float, until_s: float, timeout_s: float) -> bytes:
        query: Query = {"since": int(since_s), "until": int(until_s) + 1}
        return self._read(node, TRACE_PATH, query, timeout_s, records.MAX_BYTES)

    def periods(
        self, node: str, since_s: float, until_s: float, pod: str | None = None
    ) -> Sequence[Period]:
        query: Query = {
            "since": int(since_s),
            "until": int(until_s) + 1,
            **({"pod": pod} if pod else {}),
        }
        with _parsing(node, "periods"):
            return read_periods(self._read_private(node, PERIODS_PATH, query, 60))

    def search(
        self, pod: str, since_s: float, until_s: float, node: str | None, elsewhere: bool
    ) -> Sequence[Period]:
        """A pod's periods on its own node, which has to answer, and perhaps on others."""
        own = {node} if node and node in self.pods else set()
        nodes = own.union(list(self.pods)[:MOST_NODES_SEARCHED] if elsewhere or not own else ())
        periods: list[Period] = []
        for each, answer in self.each(lambda at: self.periods(at, since_s, until_s, pod), nodes):
            if not isinstance(answer, Failure):
                periods += answer
            elif each == node or len(nodes) == 1:
                raise answer
        return periods

    def each(
        self, read: Callable[[str], T], nodes: Iterable[str]
    ) -> Iterator[tuple[str, T | Failure]]:
        """Ask many agents, a batch at a time. One that fails does not hide the others."""

        def attempt(node: str) -> T | Failure:
            try:
                return read(node)
            except Failure as failure:
                return failure

        ordered = sorted(nodes)
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            for start in range(0, len(ordered), _AT_ONCE):
                batch = ordered[start : start + _AT_ONCE]
                yield from zip(batch, pool.map(attempt, batch), strict=True)

    def _pod_path(self, node: str) -> str:
        pod = self.pods[self.choose(node)]
        if trouble := trouble_of(pod):
            raise Failure(f"cannot ask node {node}: {trouble}")
        return f"{self._path}/{pod['metadata']['name']}"

    def _read_private(self, node: str, path: str, query: Query, timeout_s: float) -> bytes:
        asked = self._pod_path(node), PRIVATE_PORT, f"{path}?{urlencode(query)}"
        try:
            return port_forward.get(self._cluster, *asked, timeout_s, records.MAX_BYTES)
        except ApiError as error:
            raise Failure(f"cannot ask the agent on {node}: {error}") from None

    def _read(
        self,
        node: str,
        path: str,
        query: Query | None = None,
        timeout_s: float = 10,
        most_bytes: int = _MAX_STATE_BYTES,
    ) -> bytes:
        proxy = f"{self._pod_path(node)}:{AGENT_PORT}/proxy{path}"
        try:
            return self._cluster.read(proxy, query, timeout_s, most_bytes)
        except Refused as error:
            cure = f"; the API server must be able to reach port {AGENT_PORT} of the agents' pods"
            raise Failure(
                f"cannot ask the agent on {node}: {error}{cure * (error.status >= 500)}"
            ) from None


def _stays(pod: Json) -> bool:
    return not is_finished(pod) and "deletionTimestamp" not in pod["metadata"]


@contextmanager
def _parsing(node: str, what: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise Failure(f"the agent on {node} sent {what} that cannot be read: {error}") from None
