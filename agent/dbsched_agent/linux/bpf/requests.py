"""What requests.c takes and gives, in Python's terms."""

import errno
import os
import platform
import struct
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dbsched_agent.linux.bpf.libbpf import LIBRARY, BpfObject

PROGRAM = Path(__file__).with_name("requests.o")
KERNEL_TYPES = Path("/sys/kernel/btf/vmlinux")
MARKS = 8
HEAD_BYTES = 4096
SAMPLE_EVERY_NS = 100_000_000
ADOPTEES = 8

PLAIN, POSTGRESQL, MYSQL = range(3)
"""The kinds of server."""
MARK, END, LOCK_WAIT, ANSWER = range(4)
"""The kinds of event. A mark is a statement that has passed some CPU time, or has been sampled.
An answer is what looks like its last write, which in MySQL only the next read can confirm."""
SAMPLED, HAS_XID, WORKER, COMMITTED, EXITED, OVERDUE, ADOPTED = (1 << bit for bit in range(7))
"""The flags of an event."""

_SOCKET_HOOKS, _SYSTEM_CALL_HOOKS = ("on_receive", "on_send"), ("on_system_call",)
# read, readv, recvfrom and recvmsg; then write, writev, sendto, sendmsg and sendfile.
_SYSTEM_CALLS = {
    "x86_64": ((0, 19, 45, 47), (1, 20, 44, 46, 40)),
    "aarch64": ((63, 65, 207, 212), (64, 66, 206, 211, 71)),
}
_NODE = struct.Struct("QQI256s0Q")
_CONTAINER = struct.Struct(f"8Q{MARKS}QQQ{ADOPTEES}III")
_EVENT = struct.Struct("4I9Q")
_STATEMENT = struct.Struct("q64s")
_LOCK_WAIT = struct.Struct("QIII4x")
_ONLY = bytes(4)
_NEVER = 2**64 - 1

BUCKET = np.dtype([("container", "u4"), ("tid", "u4"), ("index", "u4")])
SUMS = np.dtype([(name, "u8") for name in ("operations", "elapsed", "cpu", "run_queue", "locked")])
EDGES_S = 1024e-9 * np.array(
    [index if index < 8 else (8 + index % 8) << (index // 8 - 1) for index in range(425)], float
)
"""The lower edge of each bucket."""


class Unavailable(Exception):
    """The message has the cause and the cure."""


class Binary(NamedTuple):
    """A server's kind, and for a PostgreSQL where its processes have their variables."""

    kind: int = PLAIN
    end_code: int = 0
    debug_query_string: int = 0
    MyBEEntry: int = 0
    MyProc: int = 0
    my_wait_event_info: int = 0
    ParallelWorkerNumber: int = 0
    InterruptHoldoffCount: int = 0


class Event(NamedTuple):
    """Times are in nanoseconds. The four after the statement's are its transaction's."""

    kind: int
    flags: int
    container: int
    tid: int
    at_ns: int
    """On the monotonic clock."""
    thread_cpu_ns: int
    """As its schedstat has it, which is up to date only at a mark."""
    started_at: int
    """Tells one statement from the next. In PostgreSQL, microseconds since the year 2000."""
    statement_cpu_ns: int
    statement_age_ns: int
    elapsed_ns: int
    cpu_ns: int
    run_queue_ns: int
    locked_ns: int
    rest: bytes

    @property
    def began_s(self) -> float:
        return (self.at_ns - self.statement_age_ns) / 1e9

    @property
    def statement(self) -> tuple[int, str, bytes, bytes]:
        """Of a mark: the server's query id or 0, the application, and the text's head and tail.

        It has a tail only if it is longer than its head.
        """
        query_id, application = _STATEMENT.unpack_from(self.rest)
        text, name = self.rest[_STATEMENT.size :], application.partition(b"\0")[0]
        head, tail = text[:HEAD_BYTES].rstrip(b"\0"), text[HEAD_BYTES:].rstrip(b"\0")
        return query_id, name.decode(errors="replace"), head, tail


class LockWait(NamedTuple):
    since_ns: int
    container: int
    tid: int
    wait_event: int


class Requests:
    """The program at work in the kernel. Raises `Unavailable`."""

    def __init__(self, by_system_calls: bool = False) -> None:
        """`by_system_calls` takes the hooks for kernels before 6.3, whatever this one has."""
        if platform.machine() not in _SYSTEM_CALLS:
            raise Unavailable(f"it runs on amd64 and arm64, and this is {platform.machine()}")
        if not KERNEL_TYPES.exists():
            raise Unavailable("the kernel has no BTF; use one built with CONFIG_DEBUG_INFO_BTF")
        by_system_calls |= b"btf_trace_sock_recv_length\0" not in KERNEL_TYPES.read_bytes()
        try:
            without = _SOCKET_HOOKS if by_system_calls else _SYSTEM_CALL_HOOKS
            self._object = BpfObject(PROGRAM, "events", without)
        except OSError as error:
            raise Unavailable(_cause(error)) from None
        directions = bytearray(256)
        for direction, numbers in enumerate(_SYSTEM_CALLS[platform.machine()], 1):
            for number in numbers:
                directions[number] = direction
        namespace = os.stat("/proc/self/ns/pid").st_ino
        self._object.put("node", _ONLY, _NODE.pack(0, 0, namespace, directions))
        self.descriptor = self._object.ring_descriptor

    def watch(
        self,
        cgroup: int,
        container: int,
        binary: Binary,
        marks_s: Sequence[float],
        locks: int,
        adoptees: Sequence[int] = (),
    ) -> None:
        """Time the requests of a cgroup's threads. Tell of the next wait for one of `locks`.

        `adoptees` are threads of a MySQL that may have read their requests before the sensor came.
        """
        tids = [*adoptees, *[0] * ADOPTEES][:ADOPTEES]
        marks_ns = [round(mark_s * 1e9) for mark_s in marks_s] + [_NEVER] * MARKS
        sample_at_ns = (time.monotonic_ns() // SAMPLE_EVERY_NS + 1) * SAMPLE_EVERY_NS
        value = _CONTAINER.pack(
            *binary, *marks_ns[:MARKS], sample_at_ns, 0, *tids, container, locks
        )
        self._object.put("containers", struct.pack("Q", cgroup), value)

    def forget(self, cgroup: int, container: int) -> None:
        """Unless it has since been watched under another id."""
        key = struct.pack("Q", cgroup)
        with suppress(FileNotFoundError):
            if (
                _CONTAINER.unpack(self._object.get("containers", key, _CONTAINER.size))[-2]
                == container
            ):
                self._object.delete("containers", key)

    def events(self) -> list[Event]:
        size, records = _EVENT.size, self._object.records()
        return [Event._make((*_EVENT.unpack_from(each), each[size:])) for each in records]

    def take_histogram(self) -> tuple[NDArray[Any], NDArray[Any]]:
        """The `BUCKET` and `SUMS` of the operations since the last call, but for those told of."""
        keys, values = self._object.items("histogram", BUCKET.itemsize, SUMS.itemsize, take=True)
        return np.frombuffer(keys, BUCKET), np.frombuffer(values, SUMS)

    def lock_waits(self) -> list[LockWait]:
        return self._locks("lock_waits")

    def holders(self) -> list[LockWait]:
        """The demoted threads that left their CPUs with a lightweight lock, or in its queue."""
        return self._locks("holders")

    def _locks(self, name: str) -> list[LockWait]:
        _, values = self._object.items(name, 4, _LOCK_WAIT.size)
        return list(map(LockWait._make, _LOCK_WAIT.iter_unpack(values)))

    def losses(self) -> tuple[int, int]:
        """How many events, and how many operations, have found no room so far."""
        return _NODE.unpack(self._object.get("node", _ONLY, _NODE.size))[:2]

    def close(self) -> None:
        self._object.close()


def _cause(error: OSError) -> str:
    if error.errno is None:
        return f"{LIBRARY} cannot be loaded; install libbpf 1.0 or newer"
    if not PROGRAM.exists():
        return "this copy of dbsched was not built; install it with pip"
    if error.errno == errno.EPERM:
        return "the agent may not load eBPF programs; it must be privileged, and not in lockdown"
    return f"the kernel refused it ({error.strerror}); it needs Linux 5.14 or newer"
