"""How fast the machine is just now. A shared one can halve its speed for a minute at a time."""

import os
import time
from itertools import cycle
from pathlib import Path
from statistics import harmonic_mean

import psutil

PROBE_S = 1e-4
"""What the probe takes at a speed of 1."""
EVERY_S = 0.1
_RECENT = 10


def clients_s() -> float:
    """The CPU time of this process, and of any program that plays its requests."""
    pids = Path(f"/proc/self/task/{os.getpid()}/children").read_text().split()
    children = [psutil.Process(int(pid)) for pid in pids]
    players = (each.cpu_times() for each in children if each.name() == "sysbench")
    return time.process_time() + sum(each.user + each.system for each in players)


class Gauge:
    """Times a fixed computation on each CPU in turn. It counts CPU time, so no wait affects it."""

    def __init__(self) -> None:
        self._allowed = os.sched_getaffinity(0)
        self._cpus = cycle(self._allowed)
        self._probes_s: list[float] = []

    def probe(self) -> None:
        os.sched_setaffinity(0, [next(self._cpus)])
        began_s = time.thread_time()
        sum(number * number for number in range(3000))
        self._probes_s.append(time.thread_time() - began_s)
        os.sched_setaffinity(0, self._allowed)

    def speed(self, probes: int = _RECENT) -> float:
        """The mean over that many of the latest probes. 0 is all of them."""
        return PROBE_S / harmonic_mean(self._probes_s[-probes:])
