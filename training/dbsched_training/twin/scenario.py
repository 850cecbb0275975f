"""One node and its load, with every figure settled.

CPU figures are shares of the node and pools are sized by the core, so that a description holds for
a node of any size.
"""

from typing import Annotated, Literal, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, model_validator

from dbsched_api.classes import WorkClass
from dbsched_api.database import SlowStatements
from dbsched_control.shapes import MAX_SHAPES
from dbsched_control.snapshot import QosClass

MAX_CORES = 64
MAX_TASKS = 20_000
MAX_PODS = 500
MAX_OPERATIONS = 20_000_000
MAX_DURATION_S = 86_400
MAX_TASK_SECONDS = 20_000_000
"""Every process is looked at in every tick."""
MAX_EVENTS = 500_000_000
"""For the ends of slices, and again for CPU bursts. That many take some minutes."""

Multiple = Annotated[float, Field(ge=0, le=1e6)]
SessionsPerCore = Annotated[float, Field(gt=0, le=MAX_TASKS)]


def session_count(per_core: float, cores: int) -> int:
    return max(1, round(per_core * cores))


class Part(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Pattern(Part):
    """How a workload's load varies, as a multiple of `Workload.load`."""

    kind: Literal["steady", "shift", "bursty", "daily", "recorded"] = "steady"
    """`shift` is at `peak` for one stretch of each period, and `bursty` for random stretches.
    `daily` swings smoothly between 1 and `peak`. `recorded` goes through `levels` each period."""
    peak: Multiple = 1.0
    period_s: float = Field(120.0, ge=0.1)
    duty: float = Field(0.3, gt=0, lt=1)
    """The share of the time spent at the peak."""
    phase: float = Field(0.0, ge=0, le=1)
    """Where in the period the peak begins (`shift`) or is highest (`daily`)."""
    levels: tuple[Multiple, ...] = Field((1.0,), min_length=1)
    scales: Literal["rate", "cost"] = "rate"
    """Whether more operations arrive, or each costs more, as after a bad query plan."""


class Workload(Part):
    """A stream of like operations, each one statement, served by a pool of sessions."""

    work_class: WorkClass
    load: float | None = Field(gt=0, le=1000)
    """The share of the node's CPU that arrives. None keeps every client busy, back to back."""
    pattern: Pattern = Pattern()
    batch: int = Field(1, ge=1, le=1_000_000)
    """How many operations arrive together."""
    regular: bool = False
    """Arrivals are evenly spaced, not Poisson."""
    cpu_s: float = Field(ge=1e-6, le=MAX_DURATION_S)
    """An operation's mean CPU time."""
    spread: float = Field(0.0, ge=0, le=3)
    """The standard deviation of its logarithm, among the runs of one shape."""
    shapes: int = Field(1, ge=1, le=MAX_SHAPES)
    """How many different statements it sends, each as often."""
    shape_spread: float = Field(0.0, ge=0, le=3)
    """The standard deviation of the logarithm of their sizes."""
    shape_drift: float = Field(0.0, ge=0, le=3)
    """The same for how far one shape's size has wandered from its usual, at any moment."""
    shapes_in_use: float = Field(1.0, gt=0, le=1)
    """The share of them that it sends at one time. New ones take the place of the oldest."""
    steps: int = Field(1, ge=1, le=1000)
    """The CPU bursts of one operation."""
    io_s: float = Field(0.0, ge=0, le=MAX_DURATION_S)
    """The mean wait between two bursts."""
    sessions_per_core: SessionsPerCore
    """Its clients. Each has a session of its own, or sends one operation at a time to `pool`."""
    pool: str | None = None
    """One of the pod's `pools`. Its sessions have one role, so no rule tells their work apart."""
    workers: int = Field(0, ge=0, le=MAX_CORES)
    """Processes forked to share each operation with its session."""
    session_operations: int = Field(0, ge=0, le=MAX_OPERATIONS)
    """A session is replaced by a new process after this many. Zero is never."""
    writes: bool = False
    lock_share: float = Field(0.0, ge=0, le=1)
    """The share of operations that lock one of the pod's hot rows from start to end."""
    chain_share: float = Field(0.0, ge=0, le=1)
    """The share of those that go on to lock a second."""
    latch_share: float = Field(0.0, ge=0, le=1)
    """The share of its CPU time in which it holds the pod's latch, whose holder no view shows."""
    classed_by: Literal["identity", "running_time", "nothing"] = "identity"
    """How the agent tells its class. Until it can, the work passes for the pod's own class."""

    def sessions(self, cores: int) -> int:
        return session_count(self.sessions_per_core, cores)


class Pool(NamedTuple):
    sessions: int
    workloads: list[int]
    """Indices into the pod's."""
    width: int
    """A session, and the most parallel workers that it may have."""


class PodSpec(Part):
    name: str
    work_class: WorkClass
    workloads: tuple[Workload, ...] = Field(min_length=1, fail_fast=True)
    pools: dict[str, SessionsPerCore] = {}
    """The sessions for each core of the pools that workloads share, by name."""
    managed: bool = True
    team: str | None = None
    """The team whose ScheduledDatabase selects it."""
    other: bool = False
    """It is under `otherPods`."""
    tier: QosClass = QosClass.BURSTABLE
    request: float = Field(0.2, ge=0, le=1)
    limit: float | None = Field(None, ge=0.001, le=1000)
    ceiling: float | None = Field(None, gt=0, le=1000)
    """How far the policy lets the limit be raised."""
    hot_rows: int = Field(1, ge=1, le=10_000)
    idle_sessions: int = Field(0, ge=0)
    sidecar: bool = False
    """A second container, which does no work."""
    slo_s: dict[WorkClass, PositiveFloat] = {}
    """What its operations are scored against. Work of a class with no entry is not scored."""
    slo_declared: bool = True
    """Whether the policy tells the agent of those SLOs."""
    sight: Literal["locks", "names", "blind"] = "locks"
    latency_source: Literal["estimate", "histogram", "log", "none"] = "estimate"
    """Where the statement sensor does not measure it."""
    slow_statements: SlowStatements = SlowStatements.YIELD

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        named = {each.pool for each in self.workloads if each.pool is not None}
        if unknown := named - self.pools.keys():
            raise ValueError(f"a workload's pool {min(unknown)!r:.80} is not among its pod's pools")
        if unused := self.pools.keys() - named:
            raise ValueError(f"no workload names the pool {min(unused)!r:.80}")
        if any(w.pool is not None and w.classed_by == "running_time" for w in self.workloads):
            raise ValueError("a workload in a pool cannot be classed by running_time")
        if (shapes := sum(each.shapes for each in self.workloads)) > MAX_SHAPES:
            raise ValueError(f"{shapes:,} shapes are more than the {MAX_SHAPES:,} of one pod")
        return self

    def all_pools(self, cores: int) -> list[Pool]:
        """The shared ones, and one for each other workload."""
        members: dict[str | int, list[int]] = {}
        for index, each in enumerate(self.workloads):
            members.setdefault(index if each.pool is None else each.pool, []).append(index)
        return [
            Pool(
                session_count(self.pools[key], cores)
                if isinstance(key, str)
                else self.workloads[key].sessions(cores),
                indices,
                1 + max(self.workloads[index].workers for index in indices),
            )
            for key, indices in members.items()
        ]


class Kernel(Part):
    """The constants of the scheduler and the machine."""

    slice_s: float = Field(0.0028, ge=1e-4, le=1)
    tick_s: float = Field(0.004, ge=0, le=1)
    """The end of a slice is noticed at the next tick. Zero is a high-resolution timer."""
    balance_s: float = Field(0.016, ge=1e-4, le=MAX_DURATION_S)
    """How often a crowded CPU looks for a less crowded one."""
    wake_delay_s: float = Field(5e-5, ge=0, le=1)
    """How long an idle CPU takes to start running."""
    switch_s: float = Field(1e-5, ge=0, le=5e-5)
    """The CPU time that a task loses when another ran before it."""
    concurrent_shares: bool = False
    """A cgroup's weight is multiplied by the CPUs that it could keep busy."""
    short_slices: bool = True
    """A thread can be given a slice of its own, as since Linux 6.12."""

    @model_validator(mode="after")
    def _has_a_tick(self) -> Self:
        if 0 < self.tick_s < 1e-6:
            raise ValueError("tick_s must be 0, or at least 0.000001")
        return self


class Senses(Part):
    """Which of the optional figures the agent can read on this node."""

    wait_cores: bool = True
    wakeups_per_s: bool = True
    memory_share: bool = True
    io_bytes_per_s: bool = True
    parent: bool = True
    statements: bool = True
    """The statement sensor. It watches the managed pods whose `sight` is `locks`."""


class Scenario(Part):
    """The same scenario always brings the same operations at the same times, under any policy."""

    version: Literal[1] = 1
    name: str
    seed: int = Field(ge=0)
    cores: int = Field(ge=1, le=MAX_CORES)
    duration_s: int = Field(120, ge=2, le=MAX_DURATION_S)
    warm_up_s: int = Field(5, ge=0)
    """What arrives before this is not scored."""
    cgroups: Literal["v1", "v2"] = "v2"
    kernel: Kernel = Kernel()
    senses: Senses = Senses()
    pods: tuple[PodSpec, ...] = Field(min_length=1, max_length=MAX_PODS, fail_fast=True)

    def is_sensed(self, pod: PodSpec) -> bool:
        return self.senses.statements and pod.managed and pod.sight == "locks"

    def classes_statements(self, pod: PodSpec) -> bool:
        return self.is_sensed(pod) and pod.slow_statements is SlowStatements.YIELD

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if self.warm_up_s >= self.duration_s:
            raise ValueError("warm_up_s must be less than duration_s")
        if not any(pod.managed for pod in self.pods):
            raise ValueError("no pod is managed, so there is nothing to schedule")
        pools = [pool for pod in self.pods for pool in pod.all_pools(self.cores)]
        tasks = sum(pool.sessions * pool.width for pool in pools)
        tasks += sum(pod.idle_sessions for pod in self.pods)
        if tasks > MAX_TASKS:
            raise ValueError(f"{tasks:,} processes are more than the twin's {MAX_TASKS:,}")
        clients = sum(each.sessions(self.cores) for pod in self.pods for each in pod.workloads)
        if clients > MAX_TASKS:
            raise ValueError(f"{clients:,} clients are more than the twin's {MAX_TASKS:,}")
        if tasks * self.duration_s > MAX_TASK_SECONDS:
            raise ValueError(
                f"duration_s times {tasks:,} processes is more than the twin's {MAX_TASK_SECONDS:,}"
            )
        if self.cores * self.duration_s / self.kernel.slice_s > MAX_EVENTS:
            raise ValueError(
                f"the scenario has more than the twin's {MAX_EVENTS:,} slices: shorten duration_s"
            )
        return self
