"""ScheduledDatabase: one team's database, in the team's own namespace."""

from typing import Literal

from dbsched_api.base import Check, Spec
from dbsched_api.database import Database, DatabaseSpec, Mode
from dbsched_api.policy import Metadata
from dbsched_api.policy_status import PolicyStatus
from dbsched_api.revision import Revision
from dbsched_api.rollout import Steering

MAX_PER_NAMESPACE = 64


class ScheduledDatabaseSpec(DatabaseSpec):
    """One entry of a policy's databases, for pods of this namespace."""

    mode: Mode = Mode.SHADOW
    """Never higher than the mode of the policy that admits it."""
    rollout: Steering = Steering()
    """Steers its rollout. The steps and the analysis are the policy's."""

    max_bytes = 16 << 10


class ScheduledDatabaseStatus(PolicyStatus):
    """What the operator last saw and did."""

    policy: str | None = None
    """The SchedulingPolicy that admits it."""
    records: tuple[Revision, ...] = ()
    """The revisions that the other fields name."""


class ScheduledDatabase(Spec):
    """Has dbsched schedule a database of this namespace, once a policy's teams admits it."""

    api_version: Literal["dbsched.io/v1alpha1"]
    kind: Literal["ScheduledDatabase"]
    metadata: Metadata
    spec: ScheduledDatabaseSpec
    """Which pods are the database, and what their work is. At most 16 KiB as JSON."""
    status: ScheduledDatabaseStatus = ScheduledDatabaseStatus()
    """What the operator last saw and did."""

    checks = (
        Check(
            "metadata.name may have at most 63 characters, and no dot",
            "size(self.metadata.name) <= 63 && !self.metadata.name.contains('.')",
            lambda self: len(self.metadata.name) <= 63 and "." not in self.metadata.name,
        ),
    )

    @property
    def entry(self) -> Database:
        """As an entry of a policy that has its mode. It is named NAMESPACE/NAME."""
        fields = {name: getattr(self.spec, name) for name in DatabaseSpec.model_fields}
        fields.update(name=self.metadata.full_name, namespace=self.metadata.namespace, mode=None)
        return Database.model_construct(**fields)
