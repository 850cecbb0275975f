"""Builds the agents' DaemonSet."""

import json
from collections.abc import Iterable
from typing import Any

from dbsched_api.labels import AGENT_LABELS, AGENT_NAME, AGENT_PORT, PRIVATE_PORT
from dbsched_api.selector import Selector
from dbsched_operator.settings import Settings

Json = dict[str, Any]

CGROUP_MOUNT = "/host/cgroup"
STATE_MOUNT = "/var/lib/dbsched"
STARTUP_S = 180
"""How long the kubelet waits for a new agent."""
UNPRIVILEGED_ID = 64917
"""Used by no common image: the agent sees the host's processes, and could renice its own user's."""


def build(settings: Settings, selectors: Iterable[Selector], owner_uid: str | None) -> Json:
    """`owner_uid` is that of the operator's Deployment, which takes the agents with it."""
    agent = settings.agent
    metadata: Json = {"name": AGENT_NAME, "namespace": settings.namespace, "labels": AGENT_LABELS}
    if owner_uid:
        owner = {"apiVersion": "apps/v1", "kind": "Deployment", "name": settings.deployment}
        metadata["ownerReferences"] = [owner | {"uid": owner_uid}]
    return {
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "metadata": metadata,
        "spec": {
            "selector": {"matchLabels": AGENT_LABELS},
            # No surge: two agents on one node would undo each other's work. A batch has to be
            # ready, which means ticking, for a while before the next one starts.
            "updateStrategy": {
                "type": "RollingUpdate",
                "rollingUpdate": {"maxUnavailable": agent.max_unavailable, "maxSurge": 0},
            },
            "minReadySeconds": 10,
            "revisionHistoryLimit": 3,
            "template": {
                "metadata": {
                    "labels": agent.pod_labels | AGENT_LABELS,
                    "annotations": {"kubectl.kubernetes.io/default-container": "agent"}
                    | agent.pod_annotations,
                },
                "spec": _pod(settings, selectors),
            },
        },
    }


def _pod(settings: Settings, selectors: Iterable[Selector]) -> Json:
    agent = settings.agent
    state: Json = {"hostPath": {"path": agent.state_dir, "type": "DirectoryOrCreate"}}
    # Stated beside the class, so that admission refuses a class that would preempt.
    priority = {"priorityClassName": agent.priority_class_name, "preemptionPolicy": "Never"}
    return {
        "serviceAccountName": agent.service_account_name,
        "imagePullSecrets": agent.image_pull_secrets,
        "hostPID": True,
        "enableServiceLinks": False,
        "terminationGracePeriodSeconds": 30,
        "tolerations": agent.tolerations,
        "affinity": {
            "nodeAffinity": {
                "requiredDuringSchedulingIgnoredDuringExecution": {
                    "nodeSelectorTerms": _terms(selectors)
                }
            }
        },
        "containers": [
            _agent(settings),
            *([] if settings.shadow_only else [_supervisor(settings)]),
        ],
        "volumes": [
            {"name": "cgroup", "hostPath": {"path": agent.cgroup_root, "type": "Directory"}},
            {"name": "state"} | ({"emptyDir": {}} if settings.shadow_only else state),
            {"name": "tmp", "emptyDir": {"medium": "Memory", "sizeLimit": "16Mi"}},
        ],
        **(priority if agent.priority_class_name else {}),
    }


def _supervisor(settings: Settings) -> Json:
    """A container of its own, since an OOM kill takes every process of the agent's."""
    return _container(settings, "supervisor") | {
        "args": ["supervise", f"--state-dir={STATE_MOUNT}"],
        "resources": settings.agent.supervisor_resources,
    }


def _agent(settings: Settings) -> Json:
    agent = settings.agent
    return _container(settings, "agent") | {
        "args": [
            "agent",
            f"--state-dir={STATE_MOUNT}",
            f"--cgroup-root={CGROUP_MOUNT}",
            f"--listen=:{AGENT_PORT}",
            f"--private-port={PRIVATE_PORT}",
            "--shadow-only" if settings.shadow_only else "--supervised",
            *agent.extra_args,
        ],
        "env": [
            {"name": "NODE_NAME", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}},
            {"name": "POD_NAMESPACE", "value": settings.namespace},
            *agent.env,
        ],
        "ports": [{"name": "metrics", "containerPort": AGENT_PORT}],
        "resources": agent.resources,
        # Probes are patient, because the agent is needed most when the node has no CPU to spare.
        "startupProbe": _probe("/healthz", period_s=2, failures=STARTUP_S // 2),
        "livenessProbe": _probe("/healthz", period_s=10, failures=3),
        "readinessProbe": _probe("/readyz", period_s=5, failures=3),
    }


def _container(settings: Settings, name: str) -> Json:
    return {
        "name": name,
        "image": settings.agent.image,
        "imagePullPolicy": settings.agent.image_pull_policy,
        "securityContext": _powers(settings.shadow_only),
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": [
            {"name": "cgroup", "mountPath": CGROUP_MOUNT, "readOnly": settings.shadow_only},
            {"name": "state", "mountPath": STATE_MOUNT},
            {"name": "tmp", "mountPath": "/tmp"},
        ],
    }


def _powers(shadow_only: bool) -> Json:
    if not shadow_only:
        # Only a privileged container stays in the host's cgroup namespace on cgroup v2.
        return {"privileged": True, "runAsUser": 0, "readOnlyRootFilesystem": True}
    # Not root, which could renice root's threads even without a capability.
    return {
        "runAsNonRoot": True,
        "runAsUser": UNPRIVILEGED_ID,
        "runAsGroup": UNPRIVILEGED_ID,
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "readOnlyRootFilesystem": True,
        "seccompProfile": {"type": "RuntimeDefault"},
    }


def _probe(path: str, period_s: int, failures: int) -> Json:
    return {
        "httpGet": {"path": path, "port": "metrics"},
        "periodSeconds": period_s,
        "timeoutSeconds": 5,
        "failureThreshold": failures,
    }


def _terms(selectors: Iterable[Selector]) -> list[Json]:
    """Any change here restarts every agent, so the terms are sorted and none is redundant."""
    linux = {"key": "kubernetes.io/os", "operator": "In", "values": ["linux"]}
    wanted = {_requirements(selector) for selector in selectors}
    broadest = sorted(sorted(own) for own in wanted if not any(other < own for other in wanted))
    return [{"matchExpressions": [linux, *map(json.loads, own)]} for own in broadest]


def _requirements(selector: Selector) -> frozenset[str]:
    equal = (
        {"key": key, "operator": "In", "values": [value]}
        for key, value in selector.match_labels.items()
    )
    other = (requirement.wire() for requirement in selector.match_expressions)
    return frozenset(json.dumps(requirement) for requirement in (*equal, *other))


def trouble_of(pod: Json) -> str | None:
    """Why an agent's pod is not running, in Kubernetes's own words."""
    status = pod.get("status", {})
    for container in status.get("containerStatuses", ()):
        if waiting := container["state"].get("waiting"):
            cause = f"{waiting.get('reason')} {waiting.get('message', '')}".strip()
            return f"its {container.get('name', 'agent')} is in {cause}"
    for condition in status.get("conditions", ()):
        if (condition["type"], condition["status"]) == ("PodScheduled", "False"):
            return f"its agent is Pending, and preempts no pod: {condition.get('message')}"
    phase = status.get("phase", "Pending")
    return (
        None if phase == "Running" else f"its agent is {phase} {status.get('message', '')}".strip()
    )


def node_of(pod: Json) -> str | None:
    """Until it is scheduled, a DaemonSet's pod names its node only in its affinity."""
    affinity = pod["spec"].get("affinity", {}).get("nodeAffinity", {})
    required = affinity.get("requiredDuringSchedulingIgnoredDuringExecution", {})
    terms = required.get("nodeSelectorTerms", ())
    named = (field["values"][0] for term in terms for field in term.get("matchFields", ()))
    name: str | None = pod["spec"].get("nodeName") or next(named, None)
    return name


def has_crashed(pod: Json) -> bool:
    """Whether the agent has run and is now down, so that its changes may still be in force."""
    return any(
        "running" not in container["state"]
        and ("terminated" in container["state"] or container.get("restartCount"))
        for container in pod.get("status", {}).get("containerStatuses", ())
    )
