"""What the journal holds: enough to undo every change with nothing else to go on.

`written` is our last write. While one is under way it has the value before and the value after,
since a crash could leave either. For a thread that changes with its statements, the copy on disk
has every value that it may be given.
"""

from typing import Any, NamedTuple

from dbsched_agent.actuators.report import Knob
from dbsched_agent.linux.kernel import Identity, Value


class FileRecord(NamedTuple):
    path: str
    pod_uid: str
    knob: Knob
    identity: Identity
    baseline: str
    written: tuple[str, ...]
    witness: tuple[int, ...] = ()
    """For a pod's weight, those of its containers. We never write them, and a resize does."""

    @property
    def key(self) -> str:
        return self.path


class ThreadRecord(NamedTuple):
    tid: int
    start_ticks: int
    pid: int
    pod_uid: str
    container: str
    """The key of a `ContainerRecord`."""
    knob: Knob = Knob.PRIORITY
    baseline: Value = ()
    written: tuple[Value, ...] = ()
    cpuset: str = ""
    """For an affinity, the CPUs that its container had when we wrote it."""

    @property
    def key(self) -> tuple[int, Knob]:
        return self.tid, self.knob


class Mark(NamedTuple):
    """A value that we gave some thread, and that threads born since may have inherited."""

    knob: Knob
    value: Value
    baseline: Value
    since_ticks: int


class ContainerRecord(NamedTuple):
    thread_list: str
    pod_uid: str
    identity: Identity
    effective_cpus: str
    pid_namespace: int
    """The one in which our thread ids mean anything."""
    marks: tuple[Mark, ...] = ()
    own_nices: tuple[int, ...] = ()
    """Those that its database gives its own threads, which are then no person's writes."""

    @property
    def key(self) -> str:
        return self.thread_list


Record = FileRecord | ThreadRecord | ContainerRecord


def remounted(record: Record, old: str, new: str) -> Record:
    """With every path below one folder moved below another."""
    moved: dict[str, Any] = {
        name: new + value.removeprefix(old)
        for name, value in record._asdict().items()
        if isinstance(value, str) and value.startswith(f"{old}/")
    }
    return record._replace(**moved)
