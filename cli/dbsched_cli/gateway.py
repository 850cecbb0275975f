"""Reads what agents know of one namespace's pods, for someone with rights only there."""

import time
from collections.abc import Sequence

from dbsched_api import gateway, live, records
from dbsched_api.kube.client import Query
from dbsched_api.periods import PERIODS_PATH, Period, read_periods
from dbsched_cli.cluster import Cluster, Refused, segment
from dbsched_cli.errors import Failure
from dbsched_cli.installation import parse

_TIMEOUT_S = 120
"""A request waits its turn behind the namespace's others."""


class Gateway:
    def __init__(self, cluster: Cluster, home: str, namespace: str) -> None:
        self._cluster, self._home, self._namespace = cluster, home, namespace
        self._token, self._renew_at_s = "", 0.0

    def named_state(self, node: str) -> live.NodeState:
        answer = self._read(live.LIVE_PATH, {"node": node})
        return parse(live.NodeState, answer, f"the agent on {node}")

    def changes(self, node: str, pod: str) -> list[live.Change]:
        answer = self._read(live.CHANGES_PATH, {"node": node, "pod": pod})
        return parse(live.Changes, answer, f"the agent on {node}").changes

    def search(
        self, pod: str, since_s: float, until_s: float, node: str | None, elsewhere: bool
    ) -> Sequence[Period]:
        query: dict[str, str | int] = {"pod": pod, "since": int(since_s), "until": int(until_s) + 1}
        query |= {"node": node} if node else {}
        query |= {"search": "true"} if elsewhere else {}
        try:
            return read_periods(self._read(PERIODS_PATH, query))
        except ValueError as error:
            raise Failure(f"the gateway sent periods that cannot be read: {error}") from None

    def _proof(self) -> str:
        if time.time() >= self._renew_at_s:
            account = f"{segment(self._namespace)}/serviceaccounts/{gateway.ACCOUNT}"
            spec = {"audiences": [gateway.AUDIENCE], "expirationSeconds": gateway.TOKEN_S}
            try:
                made = self._cluster.create(f"/api/v1/namespaces/{account}/token", {"spec": spec})
            except Refused as error:
                raise Failure(
                    f"to see inside the pods of {self._namespace} takes the role edit or admin "
                    f"there, or rights on the agents' pods in {self._home}: {error}"
                ) from None
            self._token, self._renew_at_s = made["status"]["token"], time.time() + 60
        return self._token

    def _read(self, path: str, query: Query) -> bytes:
        proxy = f"/api/v1/namespaces/{segment(self._home)}/services/{gateway.SERVICE}/proxy{path}"
        headers = {gateway.TOKEN_HEADER: self._proof()}
        try:
            return self._cluster.read(proxy, query, _TIMEOUT_S, records.MAX_BYTES, headers)
        except Refused as error:
            if error.status == 424:
                raise Failure(f"cannot ask the agent on {query.get('node')}: {error}") from None
            cure = ""
            if error.status >= 500:
                cure = "its operator must run, and the API server must reach its port 8443"
            elif error.status == 404 or "services/proxy" in str(error):
                cure = "the chart's gateway.enabled must be set, with you in gateway.groups"
            told = f"\nTell dbsched's administrator: {cure}." * bool(cure)
            raise Failure(f"cannot ask dbsched's gateway in {self._home}: {error}{told}") from None
