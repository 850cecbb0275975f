"""sched_setattr(2), which Python lacks: time slices, and SCHED_DEADLINE reservations.

A reservation is CPU time that no cgroup weight can take from a thread. The kernel holds a thread to
it, so unlike a real-time priority it cannot be used to fill a CPU. It refuses one to a thread that
may not run on every CPU.
"""

import ctypes
import os
import platform
import struct

PERIOD_NS = 8_000_000
_SCHED_DEADLINE = 6
_RESET_ON_FORK, _RECLAIM, _KEEP_POLICY = 1, 2, 8
_SCHED_SETATTR = {"x86_64": 314, "aarch64": 274}.get(platform.machine(), -2)
_SCHED_GETATTR = _SCHED_SETATTR + 1
_SCHED_ATTR = struct.Struct("IIQiIQQQ")
_libc = ctypes.CDLL(None, use_errno=True)


def reserve(tid: int, share: float, burst: bool = False) -> bool:
    """Whether it now has this share of a CPU. With `burst` it may go on while it has work."""
    flags = _RESET_ON_FORK | (_RECLAIM if burst else 0)
    times_ns = int(share * PERIOD_NS), PERIOD_NS, PERIOD_NS
    attributes = _SCHED_ATTR.pack(_SCHED_ATTR.size, _SCHED_DEADLINE, flags, 0, 0, *times_ns)
    return bool(_libc.syscall(_SCHED_SETATTR, tid, attributes, 0) == 0)


def release(tid: int) -> None:
    os.sched_setscheduler(tid, os.SCHED_OTHER, os.sched_param(0))


def attributes(tid: int) -> tuple[int, int, int]:
    """Its policy, its nice and its slice. That is 0 before Linux 6.12, and if it is real-time."""
    found = ctypes.create_string_buffer(_SCHED_ATTR.size)
    if _libc.syscall(_SCHED_GETATTR, tid, found, _SCHED_ATTR.size, 0):
        # A seccomp filter may refuse the call, and then no slice can be set either.
        return os.sched_getscheduler(tid), os.getpriority(os.PRIO_PROCESS, tid), 0
    _, policy, _, nice, _, runtime_ns, _, _ = _SCHED_ATTR.unpack(found)
    return policy, nice, 0 if policy == _SCHED_DEADLINE else runtime_ns


def slice_ns(tid: int) -> int:
    return attributes(tid)[2]


def set_attributes(tid: int, policy: int | None, nice: int, length_ns: int) -> None:
    """None keeps the policy, and 0 is the default slice. SCHED_IDLE would take no nice or slice."""
    flags = _KEEP_POLICY if policy is None else 0
    wanted = _SCHED_ATTR.pack(_SCHED_ATTR.size, policy or 0, flags, nice, 0, length_ns, 0, 0)
    if _libc.syscall(_SCHED_SETATTR, tid, wanted, 0):
        raise OSError(code := ctypes.get_errno(), os.strerror(code))
