"""What /proc says about a thread.

These run hundreds of times a tick, so they use bare descriptors: `open()` costs ten times as much.
"""

import os
import time
from collections.abc import Callable
from typing import NamedTuple

GONE = (FileNotFoundError, ProcessLookupError)
"""What any of these may raise: a thread can end at any moment."""

TICKS_PER_S = os.sysconf("SC_CLK_TCK")
CAP_SYS_NICE = 23
PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
TITLE_BYTES = 512


class Schedstat(NamedTuple):
    run_ns: int
    wait_ns: int
    """Credited only when a wait ends, so it stands still while a thread starves."""
    slices: int


class Stat(NamedTuple):
    name: str
    runnable: bool
    parent_pid: int
    start_ticks: int
    """Since boot. With its id, this identifies a thread."""
    resident_bytes: int
    session: int = 0
    """The pid of its session's leader."""
    policy: int = 0


def read(path: str, size: int = 4096) -> bytes:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return os.read(descriptor, size)
    finally:
        os.close(descriptor)


def schedstat_path(tid: int) -> str:
    return f"/proc/{tid}/schedstat"


def schedstat(tid: int) -> Schedstat:
    return Schedstat(*map(int, read(schedstat_path(tid), 96).split()))


def stat_path(tid: int) -> str:
    # /proc/TID/stat would add up every thread of the process.
    return f"/proc/{tid}/task/{tid}/stat"


def stat(tid: int, read: Callable[[str], bytes] = read) -> Stat:
    head, _, tail = read(stat_path(tid)).rpartition(b") ")
    fields = tail.split(b" ", 39)
    name = head.partition(b"(")[2].decode(errors="replace")
    parent_pid, session, start_ticks = int(fields[1]), int(fields[3]), int(fields[19])
    resident_bytes = int(fields[21]) * PAGE_BYTES
    runnable, policy = fields[0] == b"R", int(fields[38])
    return Stat(name, runnable, parent_pid, start_ticks, resident_bytes, session, policy)


def ids(tid: int) -> tuple[int, int]:
    """A thread's process, and its own id in its innermost PID namespace."""
    # The list of groups comes before NSpid, and may be long.
    status = read(f"/proc/{tid}/status", 65536)
    namespaces = _line(status, b"\nNSpid:")
    if not namespaces or namespaces[-1] == b"0":
        raise ProcessLookupError(tid)
    return int(_line(status, b"\nTgid:")[0]), int(namespaces[-1])


def end_of_code(pid: int) -> int:
    """Where its program's code ends in its memory. Forks share that, and other programs do not."""
    return int(read(f"/proc/{pid}/stat").rpartition(b") ")[2].split()[24])


def may_renice(tid: int) -> bool:
    """Whether it has CAP_SYS_NICE."""
    (capabilities,) = _line(read(f"/proc/{tid}/status", 65536), b"\nCapEff:") or [b"0"]
    return bool(int(capabilities, 16) >> CAP_SYS_NICE & 1)


def title(tid: int) -> str:
    arguments = read(f"/proc/{tid}/cmdline", TITLE_BYTES)
    return arguments.replace(b"\0", b" ").rstrip().decode(errors="replace")


def working_directory(pid: int) -> str | None:
    """None if it has ended, or we may not know."""
    try:
        return os.readlink(f"/proc/{pid}/cwd")
    except OSError:
        return None


def io_bytes(tid: int) -> int | None:
    """What a thread has read from and written to storage; None if we may not know."""
    try:
        counters = read(f"/proc/{tid}/task/{tid}/io").split()
    except (PermissionError, FileNotFoundError):
        return None
    return int(counters[9]) + int(counters[11])


def now_ticks() -> int:
    """The present, on the clock of `Stat.start_ticks`."""
    return int(time.clock_gettime(time.CLOCK_BOOTTIME) * TICKS_PER_S)


def _line(status: bytes, key: bytes) -> list[bytes]:
    return status.partition(key)[2].partition(b"\n")[0].split()
