"""How fast the machine is just now. A shared one can halve its speed for a minute at a time."""

import os
import time
from itertools import cycle
from statistics import harmonic_mean

PROBE_S = 1e-4
"""What the probe takes at a speed of 1."""
EVERY_S = 0.1
_RECENT = 10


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
        """The mean over that many of the latest probes."""
        return PROBE_S / harmonic_mean(self._probes_s[-probes:])
