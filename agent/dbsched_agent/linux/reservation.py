"""CPU time that no cgroup weight can take from a thread: a SCHED_DEADLINE reservation.

The kernel holds a thread to its reservation, so unlike a real-time priority it cannot be used to
fill a CPU. It refuses one to a thread that may not run on every CPU.
"""

import ctypes
import os
import platform
import struct

PERIOD_NS = 8_000_000
_SCHED_DEADLINE = 6
_RESET_ON_FORK, _RECLAIM = 1, 2
_SCHED_SETATTR = {"x86_64": 314, "aarch64": 274}.get(platform.machine(), -1)
_SCHED_ATTR = struct.Struct("IIQiIQQQ")
_libc = ctypes.CDLL(None)


def reserve(tid: int, share: float, burst: bool = False) -> bool:
    """Whether it now has this share of a CPU. With `burst` it may go on while it has work."""
    flags = _RESET_ON_FORK | (_RECLAIM if burst else 0)
    times_ns = int(share * PERIOD_NS), PERIOD_NS, PERIOD_NS
    attributes = _SCHED_ATTR.pack(_SCHED_ATTR.size, _SCHED_DEADLINE, flags, 0, 0, *times_ns)
    return bool(_libc.syscall(_SCHED_SETATTR, tid, attributes, 0) == 0)


def release(tid: int) -> None:
    os.sched_setscheduler(tid, os.SCHED_OTHER, os.sched_param(0))
