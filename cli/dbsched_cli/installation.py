"""Finds dbsched's own objects in a cluster."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from dbsched_api import labels, stop_keys
from dbsched_api.kube.client import POLICIES, SCHEDULES, Json
from dbsched_api.policy import SchedulingPolicy
from dbsched_api.policy_status import Phase, PolicyStatus
from dbsched_api.schedule import NodeSchedule
from dbsched_cli.cluster import Cluster, Refused, segment
from dbsched_cli.errors import Failure, listed, unknown

M = TypeVar("M", bound=BaseModel)

OPERATOR_NAME = "dbsched-operator"

_BINDINGS = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings"
_POLL_S = 0.5
_NOT_INSTALLED = "dbsched is not installed in this cluster; helm install puts it there"


class NotInstalled(Failure):
    pass


def find_home(cluster: Cluster, given: str | None) -> str:
    """The namespace that dbsched is installed in. One that is given is checked, rights permitting:
    a stop in another would stop nothing."""
    within = f"/namespaces/{segment(given)}" if given else ""
    try:
        homes = {
            found["metadata"]["namespace"]
            for kind, name in (("daemonsets", labels.AGENT_NAME), ("deployments", OPERATOR_NAME))
            for found in cluster.scan(
                f"/apis/apps/v1{within}/{kind}", fieldSelector=f"metadata.name={name}"
            )
        }
    except Refused as error:
        if not (home := _as_teams_are_told(cluster) or given):
            raise Failure(f"cannot look for dbsched, so give --installed-in: {error}") from None
        homes = {home} if given in (None, home) else set()
    if not homes and given:
        raise Failure(f"dbsched is not installed in the namespace {given}; leave the option out")
    if not homes:
        raise NotInstalled(_NOT_INSTALLED)
    if len(homes) > 1:
        raise Failure(f"dbsched seems to be in {listed(homes)}; choose with --installed-in")
    return str(homes.pop())


def _as_teams_are_told(cluster: Cluster) -> str | None:
    with suppress(Refused):
        if binding := cluster.get(f"{_BINDINGS}/{labels.AGENT_NAME}"):
            return str(binding["subjects"][0]["namespace"])
    return None


def team_and_home(
    cluster: Cluster, namespace: str | None, home: str | None
) -> tuple[str | None, str | None]:
    """For commands whose -n is a team's namespace, unless dbsched is installed in it."""
    if namespace is None or namespace == home:
        return None, home
    try:
        is_home = find_home(cluster, None) == namespace
    except NotInstalled:
        is_home = True
    except Failure:
        is_home = False
        with suppress(Failure):
            is_home = bool(find_home(cluster, namespace))
    return (None, namespace) if is_home else (namespace, home)


def parse(model: type[M], data: Json | bytes, what: str) -> M:
    try:
        if isinstance(data, bytes):
            return model.model_validate_json(data)
        return model.model_validate(data)
    except ValidationError as error:
        first = error.errors()[0]
        raise Failure(
            f"cannot read {what} ({'.'.join(map(str, first['loc']))}: {first['msg']}); "
            "use the dbsched command of the release that the cluster runs"
        ) from None


def raw_resources(cluster: Cluster, path: str, **query: str) -> Iterator[Json]:
    try:
        yield from cluster.scan(path, **query)
    except Refused as error:
        if error.status == 404:
            raise NotInstalled(_NOT_INSTALLED) from None
        raise


def policies(cluster: Cluster) -> list[SchedulingPolicy]:
    found = raw_resources(cluster, POLICIES)
    return [parse(SchedulingPolicy, each, f"policy {each['metadata']['name']}") for each in found]


def left_behind(policy: SchedulingPolicy) -> SchedulingPolicy:
    """An uninstall keeps each policy, with the last status that the operator gave it."""
    status = PolicyStatus(
        observed_generation=policy.metadata.generation,
        phase=Phase.DISABLED,
        message="dbsched is not installed, so nothing is watched or enforced",
        history=policy.status.history,
    )
    return policy.model_copy(update={"status": status})


def schedules(cluster: Cluster) -> Iterator[NodeSchedule]:
    """Without their windows, which only the operator reads, and which can be nine tenths of one."""
    for each in raw_resources(cluster, SCHEDULES):
        each.get("status", {}).pop("windows", None)
        yield parse(NodeSchedule, each, f"NodeSchedule {each['metadata']['name']}")


def one_policy(cluster: Cluster, name: str | None) -> SchedulingPolicy:
    """The policy of this name, or the only one."""
    known = {policy.metadata.name: policy for policy in policies(cluster)}
    if not known:
        raise Failure("there is no SchedulingPolicy; dbsched init writes one")
    if name is None and len(known) > 1:
        raise Failure(f"there are several policies, so name one: {listed(known)}")
    if name is not None and name not in known:
        raise unknown("policy", name, known)
    return known[name or next(iter(known))]


def config_maps_path(home: str) -> str:
    return f"/api/v1/namespaces/{segment(home)}/configmaps"


def stops(cluster: Cluster, home: str) -> dict[str, str]:
    found = cluster.get(f"{config_maps_path(home)}/{stop_keys.CONFIG_MAP}")
    return dict((found or {}).get("data") or {})


def wait_until(done: Callable[[], bool], timeout_s: float) -> bool:
    deadline_s = time.monotonic() + timeout_s
    while not done():
        if time.monotonic() >= deadline_s:
            return False
        time.sleep(_POLL_S)
    return True
