"""Every name, label and annotation that dbsched puts in a cluster or looks for there."""

GROUP = "dbsched.io"
VERSION = "v1alpha1"
API_VERSION = f"{GROUP}/{VERSION}"
POLICIES = "schedulingpolicies"
SCHEDULES = "nodeschedules"
DATABASES = "scheduleddatabases"

OFF = f"{GROUP}/off"
"""An annotation for a pod or a node. With any value but "false", dbsched leaves it alone."""

POLICY = f"{GROUP}/policy"
"""A label on a NodeSchedule or a stored revision: the policy that it comes from."""

NAMESPACE_NAME = "kubernetes.io/metadata.name"
"""The API server puts this label on every namespace."""

APP_NAME = "app.kubernetes.io/name"
COMPONENT = "app.kubernetes.io/component"
AGENT_LABELS = {APP_NAME: "dbsched", COMPONENT: "agent"}
MODEL_LABELS = {APP_NAME: "dbsched", COMPONENT: "model"}

AGENT_NAME = "dbsched-agent"
AGENT_PORT = 9464
PRIVATE_PORT = 9465
"""On the loopback of an agent's pod, where only a port-forward reaches it."""

MODEL_KEY = "bundle"
"""The key of `binaryData` that holds a bundle."""


def is_off(annotations: dict[str, str] | None) -> bool:
    return (annotations or {}).get(OFF, "false").lower() != "false"


def model_config_map(digest: str) -> str:
    """The ConfigMap in dbsched's namespace where the operator keeps the bundle with this digest."""
    return f"dbsched-model-{digest.removeprefix('sha256:')[:16]}"
