"""One entry of a policy: which pods are a database, and what their work is."""

import re
import zlib
from enum import StrEnum
from functools import cached_property
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, StrictBool

from dbsched_api.base import Check, Spec, any_of
from dbsched_api.classes import CLASSES, DEFAULT_FLOOR, WorkClass
from dbsched_api.scalars import (
    Duration,
    Name,
    ObjectName,
    Percent,
    Port,
    ShapeId,
    Text,
    duration_between,
    matching,
    percent_between,
)
from dbsched_api.selector import Selector

MAX_RULES = 32
MAX_TAGS = 8
OTHER_PODS = "otherPods"
"""The name of the entry that stands for them. No entry of a user's can have it."""

_TAG_KEY = "^[-A-Za-z0-9_./]{1,64}$"
_NO_CRD_DEFAULT = Field(json_schema_extra=lambda schema: schema.pop("default", None))  # type: ignore[arg-type]
"""For a field that an earlier release lacks. The CRDs are upgraded first, and the API server would
add the default to every policy that the old operator reads, which would then refuse them all."""

_PER_SECOND = {
    **dict.fromkeys(("nanoseconds", "nanos", "nsec", "ns"), 1e9),
    **dict.fromkeys(("microseconds", "micros", "usec", "us"), 1e6),
    **dict.fromkeys(("milliseconds", "millis", "msec", "ms"), 1e3),
    "minutes": 1 / 60,
    "hours": 1 / 3600,
}


class Mode(StrEnum):
    """How far dbsched goes. Members are listed from the least to the most."""

    DISABLED = "Disabled"
    SHADOW = "Shadow"
    ENFORCE = "Enforce"

    def capped(self, other: "Mode | None") -> "Mode":
        return min(self, other or self, key=list(Mode).index)


class Engine(StrEnum):
    POSTGRESQL = "postgresql"
    MYSQL = "mysql"
    CLICKHOUSE = "clickhouse"
    MILVUS = "milvus"
    GENERIC = "generic"


WITH_STATEMENTS = (Engine.POSTGRESQL, Engine.MYSQL)
"""The statement sensor follows their statements, and a connection shows their locks."""


class SlowStatements(StrEnum):
    YIELD = "Yield"
    IGNORE = "Ignore"


class Tls(Spec):
    """How the connection is encrypted."""

    mode: Literal["disable", "prefer", "require", "verify-ca", "verify-full"] = "prefer"
    """As PostgreSQL's sslmode. The two that verify need ca.crt in the Secret."""
    server_name: ObjectName | None = None
    """The name that the server's certificate must carry, since the agent connects to a pod's IP."""

    checks = (
        Check(
            "verify-full needs a serverName",
            "self.mode != 'verify-full' || has(self.serverName)",
            lambda self: self.mode != "verify-full" or self.server_name,
        ),
    )


class Connection(Spec):
    """The one read-only connection that the agent makes to each pod."""

    secret_name: ObjectName | None = None
    """A Secret with the keys username and password: in dbsched's namespace for a policy, and in its
    own for a ScheduledDatabase. It may also hold ca.crt, and tls.crt and tls.key for a client
    certificate."""
    port: Port | None = None
    """By default the engine's usual port."""
    database: Text = "postgres"
    """The PostgreSQL database to connect to. Sessions of all databases are seen from any."""
    tls: Tls = Tls()
    """How the connection is encrypted."""


Tags = Annotated[
    dict[str, Text],
    Field(min_length=1, max_length=MAX_TAGS),
    # The API server sorts keys, and a rule must have the same `key` wherever it was read.
    AfterValidator(lambda tags: dict(sorted(tags.items()))),
]


class Rule(Spec):
    """Gives a class to the work that meets all of its conditions. In a name, * matches anything."""

    work_class: WorkClass
    """The class of the work that matches."""
    user: Text | None = None
    """The session's user."""
    database: Text | None = None
    """The session's database."""
    application: Text | None = None
    """The session's application or client name, in any case."""
    thread_name: Text | None = None
    """The thread's name, of which the kernel keeps 15 bytes."""
    process_name: Text | None = None
    """The process's name, of which the kernel keeps 15 bytes."""
    cpu_time_over: Annotated[Duration, duration_between("1ms", "24h")] | None = None
    """The CPU time of one statement. Time spent waiting never counts."""
    tags: Tags | None = None
    """Tags in the statement's comments, as sqlcommenter and marginalia write them. All must match,
    and * may stand in a value. For postgresql and mysql."""
    query_id: ShapeId | None = None
    """The statement's shape, as the server prints it, in quotes: PostgreSQL's query_id, MySQL's
    digest or ClickHouse's normalized_query_hash."""

    checks = (
        any_of(
            *("user", "database", "application", "thread_name", "process_name"),
            *("cpu_time_over", "tags", "query_id"),
        ),
        Check(
            "a key of tags must be 1 to 64 letters, digits and -_./ with no *",
            f"!has(self.tags) || self.tags.all(key, key.matches('{_TAG_KEY}'))",
            lambda self: all(re.fullmatch(_TAG_KEY, key) for key in self.tags or ()),
        ),
    )

    def __hash__(self) -> int:
        """pydantic's own would fail on `tags`, which is a dict."""
        return hash((self.work_class, self.key))

    @property
    def conditions(self) -> str:
        """As they are written in a policy."""
        fields = self.wire().items()
        return ", ".join(f"{name}: {value}" for name, value in fields if name != "class")

    @cached_property
    def key(self) -> str:
        """Names its conditions in reports, wherever it stands in whichever revision."""
        return f"{zlib.crc32(self.conditions.encode()):08x}"

    @property
    def needs_sessions(self) -> bool:
        return bool(self.user or self.database or self.application or self.by_statement)

    @property
    def by_statement(self) -> bool:
        """Whether it classes one statement, and not a whole session."""
        return bool(self.cpu_time_over) or self.needs_sensor

    @property
    def needs_sensor(self) -> bool:
        """Whether it asks about a statement's text, which but for ClickHouse takes the sensor."""
        return bool(self.tags or self.query_id)


class Objective(Spec):
    """The latency that one class should keep."""

    p99: Annotated[Duration, duration_between("10us", "168h")]
    """99% of operations should take no longer."""


class Slo(Spec):
    """Latency objectives by class. A class without one is still ranked."""

    oltp: Objective | None = None
    """For transactions."""
    vector: Objective | None = None
    """For vector search."""
    olap: Objective | None = None
    """For reports."""
    background: Objective | None = None
    """For maintenance and batch work."""

    def p99_s(self) -> dict[WorkClass, float]:
        objectives = ((work_class, getattr(self, work_class)) for work_class in CLASSES)
        return {work_class: goal.p99.seconds for work_class, goal in objectives if goal}


class Histogram(Spec):
    """A Prometheus histogram, served by the pod itself, of one class's latency."""

    work_class: WorkClass
    """The class that it measures."""
    metric: Annotated[
        str, matching("^[a-zA-Z_:][a-zA-Z0-9_:]*$", 200, "must be a metric's name, with no labels")
    ]
    """Its name, without _bucket."""
    port: Port
    """The pod's port that serves it."""
    path: Annotated[str, matching("^/[!-~]*$", 200, "must be a path such as /metrics")] = "/metrics"
    """Where it is served."""
    labels: dict[str, Text] = Field({}, max_length=8)
    """Only series with these labels count. They are summed."""
    unit: Literal["nanoseconds", "microseconds", "milliseconds", "seconds", "minutes", "hours"] = (
        "seconds"
    )
    """The unit of its buckets. Left at seconds, it follows a name that ends in another unit."""

    @property
    def units_per_second(self) -> float:
        words = self.metric.lower().split("_")
        named = self.unit == "seconds" and "seconds" not in words
        return _PER_SECOND.get(words[-1] if named else self.unit, 1.0)


class RaiseLimit(Spec):
    """Lets a CPU limit be raised, into idle CPU only, while it throttles urgent work."""

    ceiling: Annotated[Percent, percent_between(100, 1000)]
    """The highest limit, as a percentage of the container's own."""


class DatabaseSpec(Spec):
    """What an entry of a policy and a ScheduledDatabase have in common."""

    pod_selector: Selector
    """Its pods. Leave poolers out."""
    engine: Engine
    """What runs in them. mysql is for MariaDB too. generic sees only the names of processes
    and threads."""
    work_class: WorkClass
    """The class of the work that no rule matches."""
    mode: Mode | None = None
    """By default the policy's mode, and never higher than that."""
    floor: Annotated[Percent, percent_between(1, 25)] = Percent(f"{DEFAULT_FLOOR:.0%}")
    """The share of the managed pods' CPU that each of its classes gets whenever it wants it."""
    connection: Connection | None = None
    """Without one, work is classed by process titles and thread names, and locks are not seen."""
    rules: tuple[Rule, ...] = Field((), max_length=MAX_RULES)
    """The first that matches gives the class."""
    slo: Slo = Slo()
    """Latency objectives by class. A class without one is still ranked."""
    latency: tuple[Histogram, ...] = Field((), max_length=len(CLASSES))
    """Histograms to use in place of the engine's own figure, at most one for each class."""
    raise_limit: RaiseLimit | None = None
    """Opts in to raising a CPU limit that throttles latency-bound work."""
    numa_locality: StrictBool = False
    """Opts in to keeping each container on the CPUs next to its memory."""
    slow_statements: Annotated[SlowStatements, _NO_CRD_DEFAULT] = SlowStatements.YIELD
    """Under Yield, the default, a statement of an oltp or vector session is olap from when it has
    used more CPU than its class's SLO until it ends, and slow statements whose class has an SLO
    run in order. In clickhouse they are only ordered. milvus and generic have none."""
    short_slices: Annotated[StrictBool, _NO_CRD_DEFAULT] = True
    """Whether oltp and vector threads get short time slices while other work makes them wait, and
    idle threads long ones. True by default. These take Linux 6.12 and 6.17."""
    request_per_thread: StrictBool = False
    """For a generic pod whose threads each serve one request at a time: measure its latency."""

    checks = (
        Check(
            "rules can match tags only for the engines postgresql and mysql",
            "self.engine in ['postgresql', 'mysql'] || !has(self.rules) || "
            "self.rules.all(r, !has(r.tags))",
            lambda self: self.engine in WITH_STATEMENTS or not any(r.tags for r in self.rules),
        ),
        Check(
            "milvus and generic have no sessions: rules can match only threadName and processName",
            "!(self.engine in ['milvus', 'generic']) || !has(self.rules) || self.rules.all(r, "
            "!has(r.user) && !has(r.database) && !has(r.application) && !has(r.cpuTimeOver) && "
            "!has(r.queryId))",
            lambda self: (
                self.engine not in (Engine.MILVUS, Engine.GENERIC)
                or not any(rule.needs_sessions for rule in self.rules)
            ),
        ),
        Check(
            "requestPerThread is only for the engine generic: the others measure their own latency",
            "self.engine == 'generic' || !has(self.requestPerThread) || !self.requestPerThread",
            lambda self: self.engine is Engine.GENERIC or not self.request_per_thread,
        ),
        Check(
            "latency has two histograms for one class",
            "!has(self.latency) || "
            "self.latency.all(a, self.latency.exists_one(b, a.class == b.class))",
            lambda self: len({h.work_class for h in self.latency}) == len(self.latency),
        ),
    )

    @property
    def is_batch(self) -> bool:
        """Whether it may well have no pod between runs."""
        return self.engine is Engine.GENERIC and not self.work_class.latency_bound

    @property
    def has_slow_statements(self) -> bool:
        """Whether `slow_statements` can have any effect. ClickHouse's are only put in order."""
        slo_s = self.slo.p99_s()
        if self.engine is Engine.CLICKHOUSE:
            return any(not each.latency_bound for each in slo_s)
        return self.engine in WITH_STATEMENTS and (self.has_latency_bound_work or bool(slo_s))

    @property
    def has_latency_bound_work(self) -> bool:
        """Milvus finds searches by itself. So does PostgreSQL, where an SLO says to expect some."""
        classes = (self.work_class, *(rule.work_class for rule in self.rules))
        return (
            any(each.latency_bound for each in classes)
            or self.engine is Engine.MILVUS
            or (self.engine is Engine.POSTGRESQL and self.slo.vector is not None)
        )


class _Place(Spec):
    name: Name
    """Names this entry in status, metrics and commands."""
    namespace: Name
    """The namespace of its pods."""


class Database(DatabaseSpec, _Place):
    """A set of pods that run one database. A pod belongs to the first entry that selects it."""

    @property
    def team(self) -> str | None:
        return team_of(self.name)

    @property
    def takes_other_pods(self) -> bool:
        return False

    @property
    def secret(self) -> str | None:
        """Its Secret. A team's is NAMESPACE/NAME, so that it can name none but its own."""
        name = self.connection.secret_name if self.connection else None
        return f"{self.team}/{name}" if name and self.team else name

    def selects(self, namespace: str, labels: dict[str, str]) -> bool:
        return namespace == self.namespace and self.pod_selector.matches(labels)


def team_of(entry: str) -> str | None:
    """The namespace, if the entry is a ScheduledDatabase. Those are named NAMESPACE/NAME."""
    return entry.rpartition("/")[0] or None
