"""How the operator was installed."""

from dataclasses import dataclass, field
from importlib.metadata import version
from typing import Any

from pydantic import Field

from dbsched_api.base import Spec
from dbsched_api.labels import AGENT_NAME


class AgentTemplate(Spec):
    """The parts of the agents' DaemonSet that an installer chooses. The chart writes this file."""

    image: str = Field(default_factory=lambda: f"dbsched:{version('dbsched')}")
    image_pull_policy: str = "IfNotPresent"
    image_pull_secrets: list[dict[str, str]] = Field([])
    service_account_name: str = AGENT_NAME
    priority_class_name: str | None = None
    resources: dict[str, Any] = Field({"requests": {"cpu": "100m", "memory": "192Mi"}})
    supervisor_resources: dict[str, Any] = Field({"requests": {"cpu": "10m", "memory": "24Mi"}})
    tolerations: list[dict[str, Any]] = Field([{"operator": "Exists"}])
    pod_labels: dict[str, str] = Field({})
    pod_annotations: dict[str, str] = Field({})
    state_dir: str = "/var/lib/dbsched"
    cgroup_root: str = "/sys/fs/cgroup"
    max_unavailable: int | str = "10%"
    extra_args: list[str] = Field([])
    env: list[dict[str, Any]] = Field([])


@dataclass(frozen=True, slots=True)
class Settings:
    namespace: str
    agent: AgentTemplate = field(default_factory=AgentTemplate)
    deployment: str | None = None
    """The operator's own Deployment, which is to own the DaemonSet."""
    prometheus_url: str | None = None
    shadow_only: bool = False
