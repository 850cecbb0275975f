"""The supervisor: a small process that undoes the agent's changes when the agent cannot.

It shares nothing with the agent but the state folder, and loads all that restoring needs before
there is anything to restore. It also sees to it that an agent which a full node starves can tick,
stop and die in good time.
"""

import logging
import math
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from dbsched_agent import logs, restore
from dbsched_agent.actuators.journal import JournalBusy, JournalError
from dbsched_agent.linux import procfs, sched_attr
from dbsched_agent.linux.signals import arrives
from dbsched_agent.state import Lock, Party, StateDir

log = logging.getLogger("dbsched_agent.supervisor")

LOOK_EVERY_S = 0.2
FROZEN_S = 10.0
"""An agent wakes every second. One that has not run for this long owns its settings no more."""
STARVED_S = 0.15
AGENT_SHARE = 0.25
"""Of one CPU: what a starved agent's loop is given, and then held to."""
THREAD_SHARE = 0.1
"""The same for each of its other threads. The kernel admits no more than the node has."""
RESERVED_FOR_S = 60.0
OWN_SHARE = 0.05
_STOP_SIGNALS = {signal.SIGTERM, signal.SIGINT, signal.SIGHUP}


def command(state: StateDir, stay: bool) -> list[str]:
    """With `stay` it waits for the next agent, until a stop signal. It never leaves a live one."""
    return [sys.executable, "-P", "-m", __name__, str(state.path), *(["--stay"] if stay else [])]


class Supervision:
    """The agent's side. Unless it is told that someone else runs a supervisor, it starts one."""

    def __init__(self, state: StateDir, lock: Lock, external: bool) -> None:
        self._state, self._lock, self._external = state, lock, external
        self._child: subprocess.Popen[bytes] | None = None

    def ensure(self) -> bool:
        """Whether a supervisor is ready now."""
        if self._lock.holder(Party.SUPERVISOR) is not None:
            return True
        if not self._external and (self._child is None or self._child.poll() is not None):
            # In a session of its own, so that a signal to our process group misses it.
            self._child = subprocess.Popen(
                command(self._state, stay=False), stdin=subprocess.DEVNULL, start_new_session=True
            )
            _shield(self._child.pid)
        return False

    def hurry(self, wanted: bool) -> None:
        """Ask for reserved CPU time, without having to starve first."""
        self._lock.show(Party.RESPONDER, wanted)

    def close(self) -> None:
        """Call once the lock is closed, so that a clean stop leaves no process behind."""
        if self._child:
            with suppress(subprocess.TimeoutExpired):
                self._child.wait(5 * LOOK_EVERY_S)


class _Agent:
    """One agent's process, as the kernel shows it."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self.frozen = self.wants_cpu = False
        self._cpu_s, self._ran_s = 0.0, time.monotonic()
        self._since = self._ran_s, 0.0
        """The time and its CPU time, when it was last seen asleep or well served."""
        self._reserved: set[int] = set()
        self._reserved_until_s = -math.inf

    def look(self, now_s: float, hurried: bool) -> None:
        # A process's first thread is a zombie while the others are still on their way out.
        state = procfs.read(f"/proc/{self.pid}/stat").rpartition(b") ")[2][:1]
        wanted_cpu, self.wants_cpu = self.wants_cpu, state in (b"R", b"Z")
        cpu_s = time.clock_gettime(~self.pid << 3 | 2)  # As clock_getcpuclockid(3) names it.
        if cpu_s != self._cpu_s:
            self._cpu_s, self._ran_s = cpu_s, now_s
        self.frozen = now_s - self._ran_s > FROZEN_S

        waited_s, served_s = now_s - self._since[0], cpu_s - self._since[1]
        if not (wanted_cpu and self.wants_cpu) or served_s > AGENT_SHARE / 2 * waited_s:
            self._since = now_s, cpu_s
        elif waited_s > STARVED_S:
            hurried = True
        if hurried:
            self._reserved_until_s = now_s + RESERVED_FOR_S
        if self._reserved or now_s < self._reserved_until_s:
            self._reserve(now_s < self._reserved_until_s)

    def _reserve(self, wanted: bool) -> None:
        # All of its threads, since any of them can hold the interpreter's lock.
        tids = set(map(int, os.listdir(f"/proc/{self.pid}/task")))
        if wanted:
            for tid in sorted(tids - self._reserved):
                if sched_attr.reserve(tid, AGENT_SHARE if tid == self.pid else THREAD_SHARE):
                    self._reserved.add(tid)
        else:
            reserved, self._reserved = self._reserved & tids, set()
            for tid in reserved:
                sched_attr.release(tid)


def supervise(state: StateDir, stay: bool) -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
    _shield(os.getpid())
    state.path.mkdir(mode=0o700, parents=True, exist_ok=True)
    lock = Lock(state, Party.SUPERVISOR)
    agent: _Agent | None = None
    orphaned = lock.holder(Party.AGENT) is None
    while True:
        pid = lock.holder(Party.AGENT)
        if agent and agent.pid != pid:
            agent, orphaned = None, True
        if orphaned:
            # If the journal is taken and an agent is there, the journal is that agent's.
            orphaned = not _restore(state, "the agent has gone") and pid is None
        if pid is not None:
            agent = agent or _Agent(pid)
            _attend(agent, state, lock.holder(Party.RESPONDER) is not None)
        elif not (stay or orphaned):
            return
        elif stay and lock.replaced():
            lock.close()
            lock = Lock(state, Party.SUPERVISOR)
        hurry = orphaned or (agent and agent.wants_cpu)
        if arrives(_STOP_SIGNALS, LOOK_EVERY_S / 4 if hurry else LOOK_EVERY_S):
            stay = False


def _attend(agent: _Agent, state: StateDir, hurried: bool) -> None:
    was_frozen = agent.frozen
    # It may just have ended, or be in a PID namespace that we cannot see into.
    with suppress(OSError):
        agent.look(time.monotonic(), hurried)
    if agent.frozen and not was_frozen:
        _restore(state, "the agent is frozen", force=True)


def _restore(state: StateDir, why: str, force: bool = False) -> bool:
    """False if someone else has the journal."""
    try:
        if state.holds_journal() and restore.attempt(state, force).changes:
            log.warning("%s, so the supervisor has restored the node", why)
    except JournalBusy:
        return False
    except JournalError as error:
        log.error("%s", error)
    return True


def _shield(pid: int) -> None:
    """Keep a supervisor from the OOM killer and from a crowded node, as far as we may."""
    with suppress(OSError):
        Path(f"/proc/{pid}/oom_score_adj").write_text("-1000")
    if not sched_attr.reserve(pid, OWN_SHARE, burst=True):
        with suppress(OSError):
            os.sched_setscheduler(pid, os.SCHED_FIFO, os.sched_param(1))


if __name__ == "__main__":
    logs.configure()
    try:
        supervise(StateDir(Path(sys.argv[1])), stay="--stay" in sys.argv[2:])
    except OSError as error:
        sys.exit(f"cannot use the state folder {sys.argv[1]}: {error.strerror}")
