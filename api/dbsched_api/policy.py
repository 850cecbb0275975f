"""SchedulingPolicy: what a user asks for."""

from typing import Annotated, Literal

from pydantic import Field

from dbsched_api.base import Check, Model, Spec, exactly_one_of
from dbsched_api.database import Database, Mode
from dbsched_api.gain import MeasureGain
from dbsched_api.other_pods import OtherPods
from dbsched_api.policy_status import PolicyStatus
from dbsched_api.rollout import Rollout
from dbsched_api.scalars import Digest, ObjectName, matching
from dbsched_api.selector import Selector
from dbsched_api.teams import Teams

MAX_DATABASES = 64

Builtin = Literal["hdrl", "rules"]


class ModelConfigMap(Spec):
    """A bundle in a ConfigMap in dbsched's namespace."""

    name: ObjectName
    """The ConfigMap."""
    key: Annotated[str, matching("^[-._a-zA-Z0-9]+$", 253, "must be a ConfigMap key")] | None = None
    """The key of binaryData that holds the bundle. By default its only key."""
    digest: Digest | None = None
    """Any other bundle is refused. Without it, each change to the ConfigMap is a new revision."""


class ModelSource(Spec):
    """What decides."""

    builtin: Builtin | None = None
    """hdrl is the trained model of this release; rules uses no model."""
    config_map: ModelConfigMap | None = None
    """A bundle from dbsched train or dbsched adapt."""

    checks = (exactly_one_of("builtin", "config_map"),)


class PolicySpec(Spec):
    """What to manage, and how."""

    mode: Mode = Mode.SHADOW
    """Shadow decides and reports but changes nothing. Disabled does not even watch. Going down to
    either never waits for a rollout."""
    node_selector: Selector = Selector()
    """The nodes to govern; by default all. Of the policies that select a node, the one with the
    most terms here governs it, and then the first by name."""
    databases: tuple[Database, ...] = Field((), max_length=MAX_DATABASES)
    """The pods to manage."""
    teams: Teams | None = None
    """Admits the ScheduledDatabase resources of some namespaces. They come after databases."""
    other_pods: OtherPods | None = None
    """Takes every pod that no entry selects. Without it, no such pod is ever written to."""
    model: ModelSource = ModelSource(builtin="hdrl")
    """What decides."""
    rollout: Rollout = Rollout()
    """How a change reaches the nodes."""
    measure_gain: MeasureGain | None = None
    """Lets dbsched report measure what Enforce gains. Off unless it is set, if only to {}."""

    max_bytes = 256 << 10
    """Also the most that `kubectl apply` takes. A NodeSchedule holds the entries twice, beside its
    windows and its teams, and etcd stores at most 1.5 MiB."""
    checks = (
        Check(
            "databases must not be empty, unless teams or otherPods is set",
            "has(self.databases) && size(self.databases) > 0 || has(self.teams) || "
            "has(self.otherPods)",
            lambda self: self.databases or self.teams or self.other_pods,
        ),
        Check(
            "two databases have the same name",
            "!has(self.databases) || "
            "self.databases.all(a, self.databases.exists_one(b, a.name == b.name))",
            lambda self: len({entry.name for entry in self.databases}) == len(self.databases),
        ),
        Check(
            "a canary step names a database that is not in databases",
            "!has(self.rollout.steps) || self.rollout.steps.all(s, !has(s.canary) || "
            "!has(s.canary.databases) || has(self.databases) && "
            "s.canary.databases.all(name, self.databases.exists(d, d.name == name)))",
            lambda self: all(
                set(step.canary.databases or ()) <= {entry.name for entry in self.databases}
                for step in self.rollout.steps or ()
                if step.canary
            ),
        ),
    )


class Metadata(Model):
    """The part of an object's metadata that dbsched reads."""

    name: ObjectName
    namespace: str = ""
    uid: str = ""
    generation: int = 0
    creation_timestamp: str = ""

    @property
    def full_name(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name


class SchedulingPolicy(Spec):
    """Shares out the CPU of some nodes between the databases on them."""

    api_version: Literal["dbsched.io/v1alpha1"]
    kind: Literal["SchedulingPolicy"]
    metadata: Metadata
    spec: PolicySpec
    """What to manage, and how. At most 256 KiB as JSON."""
    status: PolicyStatus = PolicyStatus()
    """What the operator last saw and did."""

    checks = (
        Check(
            "metadata.name is used as a label, so it may have at most 63 characters",
            "size(self.metadata.name) <= 63",
            lambda self: len(self.metadata.name) <= 63,
        ),
    )

    @property
    def precedence(self) -> tuple[int, str]:
        """The least governs a node. It is all in the manifest, so recreating changes nothing."""
        selector = self.spec.node_selector
        return -len(selector.match_labels) - len(selector.match_expressions), self.metadata.name
