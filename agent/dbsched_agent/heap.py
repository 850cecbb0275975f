"""Gives the memory of pods that have gone back to the node."""

import ctypes
import gc

from dbsched_agent.telemetry.recorder import INTERVAL_S

WORTH_PODS = 20
AFTER_S = INTERVAL_S + 5
"""A pod's figures stay until the history's open interval is filed."""


class Heap:
    """The allocators keep what a crowd of pods once needed, unless they are asked not to."""

    def __init__(self) -> None:
        self._peak_pods = 0
        self._due_s: float | None = None

    def follow(self, pods: int, now_s: float) -> None:
        if self._peak_pods - pods >= max(pods, WORTH_PODS):
            self._peak_pods, self._due_s = pods, now_s + AFTER_S
        self._peak_pods = max(self._peak_pods, pods)
        if self._due_s is not None and now_s >= self._due_s:
            self._due_s = None
            gc.collect()
            # Only glibc has it. musl hands memory back by itself.
            getattr(ctypes.CDLL(None), "malloc_trim", int)(0)
