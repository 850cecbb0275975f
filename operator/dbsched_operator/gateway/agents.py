"""Asks agents on a team's behalf, through port-forwards."""

from collections.abc import Mapping
from urllib.parse import urlencode

from dbsched_api import records
from dbsched_api.kube import port_forward
from dbsched_api.kube.cache import Cache
from dbsched_api.kube.client import TIMEOUT_S, ApiError, Client
from dbsched_operator.kube.cluster import AgentPod


class Agents:
    def __init__(self, pods: Cache[AgentPod], client: Client) -> None:
        self._pods, self._client = pods, client

    def by_node(self) -> dict[str, str]:
        """Those that run. The reconciler's thread changes the cache, so this goes by a copy."""
        pods = self._pods.items.copy()
        return {pod.node: name for name, pod in pods.items() if pod.node and not pod.trouble}

    def read(self, node: str, port: int, path: str, query: Mapping[str, str]) -> bytes:
        if (name := self.by_node().get(node)) is None:
            raise ApiError(None, "no agent runs there")
        asked = f"{self._pods.path}/{name}", port, f"{path}?{urlencode(query)}"
        return port_forward.get(self._client, *asked, TIMEOUT_S, records.MAX_BYTES // 4)
