"""Runs an ONNX graph: here, or in a child process whose memory and CPU time are limited.

A graph is a program. A few bytes of it can ask for any tensor or loop for ever, on inputs of its
choosing, so no inspection can vouch for it. This file is also what the child runs.
"""

import json
import os
import pickle
import resource
import signal
import subprocess
import sys
import threading
import time
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, Protocol

import numpy as np

MAX_MEMORY_BYTES = 96 << 20
"""On top of the runtime's own. A stable and a candidate model must both fit beside the agent."""
MAX_LOAD_CPU_S = 5.0
MAX_RUN_CPU_S = 0.5
RESTART_AFTER_S = 30.0
_MAX_OUTPUT_VALUES = 1 << 16
_MAX_REPLY_BYTES = 32 * _MAX_OUTPUT_VALUES
_FATAL_ONLY = 4
_CRASHES = (signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGILL)


class GraphError(Exception):
    """The graph raised, crashed or went over a limit."""


class ChildLost(GraphError):
    """Its process was killed or could not start, which says nothing about the graph."""


class Session(Protocol):
    def run(self, outputs: Sequence[str], feed: Mapping[str, Any], /) -> list[Any]: ...


def open_session(graph: bytes) -> Session:
    """In this process, on the calling thread alone."""
    # It is a third of the agent's memory, which `rules` and a child's parent have no use for.
    import onnxruntime

    options = onnxruntime.SessionOptions()
    # By default it starts a thread for each core and pins them, which fails under a cpuset.
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    # The graph's size changes every tick, so an arena or a memory plan would only grow.
    options.enable_cpu_mem_arena = options.enable_mem_pattern = False
    options.log_severity_level = _FATAL_ONLY
    session: Session = onnxruntime.InferenceSession(
        graph, options, providers=["CPUExecutionProvider"], enable_fallback=False
    )
    return session


class IsolatedSession:
    """A session in a child, which ends with this object or with this process."""

    def __init__(self, graph: bytes) -> None:
        self._graph, self._lock = graph, threading.Lock()
        self._ending: str | None = None
        self._restart_at_s = 0.0
        self._start()

    def run(self, outputs: Sequence[str], feed: Mapping[str, Any], /) -> list[Any]:
        with self._lock:
            if self._ending:
                if time.monotonic() < self._restart_at_s:
                    raise GraphError(self._ending)
                self._start()
            return [np.array(values, np.float32) for values in self._ask((outputs, feed))]

    def _start(self) -> None:
        self._child = subprocess.Popen(
            [sys.executable, "-P", __file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
            start_new_session=True,
        )
        self._reap = weakref.finalize(self, _reap, self._child)
        try:
            self._ask(self._graph)
        except GraphError as error:
            self._end(str(error))
            raise
        self._ending = None

    def _ask(self, request: object) -> Any:
        child = self._child
        assert child.stdin
        assert child.stdout
        try:
            child.stdin.write(pickle.dumps(request))
            child.stdin.flush()
            reply = json.loads(child.stdout.readline(_MAX_REPLY_BYTES))
        except (OSError, ValueError):
            self._reap()
            error = _why_ended(child.returncode)
            self._end(str(error))
            raise error from None
        if isinstance(reply, str):
            raise GraphError(reply)
        return reply

    def _end(self, cause: str) -> None:
        self._reap()
        self._ending, self._restart_at_s = cause, time.monotonic() + RESTART_AFTER_S


def _why_ended(status: int) -> GraphError:
    if status == -signal.SIGPROF:
        return GraphError(
            f"it took over {MAX_LOAD_CPU_S:g} s of CPU to load, or {MAX_RUN_CPU_S:g} s to run"
        )
    kind = GraphError if -status in _CRASHES else ChildLost
    return kind(f"its process ended with status {status}")


def _reap(child: subprocess.Popen[bytes]) -> None:
    with suppress(BrokenPipeError), child:
        child.kill()
    child.wait()


def _serve() -> None:
    """Answer each request with a line of JSON: a list of outputs, or an error as a string."""
    import onnxruntime  # noqa: F401 (its libraries are not the graph's memory)

    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    with open("/proc/self/statm") as statm:
        limit = int(statm.read().split()[0]) * resource.getpagesize() + MAX_MEMORY_BYTES
    resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # The timer counts CPU time, so a crowded node fails no graph, and it ends native code too.
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    session = None
    for request in _requests():
        signal.setitimer(signal.ITIMER_PROF, MAX_RUN_CPU_S if session else MAX_LOAD_CPU_S)
        try:
            if session is None:
                session, reply = open_session(request), "[]"
            else:
                reply = json.dumps(_as_lists(session.run(*request)))
        except Exception as error:  # onnxruntime's errors have no narrower base.
            reply = json.dumps(_describe(error))
        signal.setitimer(signal.ITIMER_PROF, 0)
        print(reply, file=replies, flush=True)


def _requests() -> Iterator[Any]:
    with suppress(EOFError):
        while True:
            yield pickle.load(sys.stdin.buffer)


def _as_lists(outputs: list[Any]) -> list[Any]:
    arrays = [np.asarray(output, np.float32) for output in outputs]
    if sum(array.size for array in arrays) > _MAX_OUTPUT_VALUES:
        raise GraphError(f"it answered with over {_MAX_OUTPUT_VALUES} numbers")
    return [array.tolist() for array in arrays]


def _describe(error: Exception) -> str:
    if isinstance(error, MemoryError) or "bad_alloc" in str(error):
        return f"it needs over {MAX_MEMORY_BYTES >> 20} MiB of memory"
    return str(error)[:400]


if __name__ == "__main__":
    _serve()
