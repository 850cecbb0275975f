"""A PARTIES-style loop, for CPU alone and in fractions of a core.

A latency-bound pod's allocation is its weight, since a quota would only add to its tail. The
other pods are capped to the free pool.
"""

import asyncio
from collections import deque
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from bench.suite.peers.peer import Peer, View
from bench.suite.scenarios import SLO_S
from testbed.harness import CPUS

SAMPLE_S = 0.1
TOO_LITTLE, TO_SPARE = 0.05, 0.2
TRIAL_SAMPLES, BARRED_SAMPLES = 5, 100
_WEIGHT_PER_CORE = 16


class Allocator:
    """Cores by service. Slack is 1 less the tail latency over its target."""

    def __init__(self, services: list[str], step_cores: float) -> None:
        self.cores = dict.fromkeys(services, CPUS / (len(services) + 1))
        self._step = step_cores
        self._slacks = {name: deque[float](maxlen=10) for name in services}
        self._barred_until = dict.fromkeys(services, 0)
        self._samples = self._busy_until = 0
        self._shrunk: str | None = None

    @property
    def free_cores(self) -> float:
        return CPUS - sum(self.cores.values())

    def sample(self, slacks: dict[str, float]) -> None:
        self._samples += 1
        for name, slack in slacks.items():
            self._slacks[name].append(slack)
        if self._samples < self._busy_until:
            return
        if self._shrunk:
            self._judge(self._shrunk)
            return
        means = {name: fmean(each) for name, each in self._slacks.items()}
        starved = [name for name in means if max(means[name], slacks[name]) < TOO_LITTLE]
        givers = [name for name in means if self.cores[name] > 1.5 * self._step]
        givers.sort(key=means.__getitem__)
        if starved:
            self._grow(min(starved, key=means.__getitem__), givers)
        elif easy := [
            name
            for name in givers
            if min(means[name], slacks[name]) > TO_SPARE
            and self._samples >= self._barred_until[name]
        ]:
            self._shrunk, self._busy_until = easy[-1], self._samples + TRIAL_SAMPLES
            self.cores[easy[-1]] -= self._step

    def _grow(self, name: str, givers: list[str]) -> None:
        if self.free_cores < self._step:
            if not (others := [each for each in givers if each != name]):
                return
            self.cores[others[-1]] -= self._step
        self.cores[name] += self._step
        self._busy_until = self._samples + TRIAL_SAMPLES

    def _judge(self, shrunk: str) -> None:
        worst = np.min([list(each)[-TRIAL_SAMPLES:] for each in self._slacks.values()], axis=0)
        if np.median(worst) < TOO_LITTLE:
            self.cores[shrunk] += self._step
            self._barred_until[shrunk] = self._samples + BARRED_SAMPLES
            self._busy_until = self._samples + TRIAL_SAMPLES
        self._shrunk = None


@dataclass(frozen=True)
class Parties(Peer):
    step_cores: float

    async def steer(self, view: View) -> None:
        services = [name for name, pod in view.pods.items() if pod.work_class.latency_bound]
        rest = [pod for name, pod in view.pods.items() if name not in services]
        allocator, written = Allocator(services, self.step_cores), None
        while True:
            if allocator.cores != written:
                written = dict(allocator.cores)
                view.request({name: cores * _WEIGHT_PER_CORE for name, cores in written.items()})
                for pod in rest:
                    cap_cores = max(allocator.free_cores / len(rest), 0.02)
                    pod.container.set_limit(min(cap_cores, pod.size.limit_cores or CPUS))
            await asyncio.sleep(SAMPLE_S)
            allocator.sample({name: _slack(view, name) for name in services})

    def undo(self, view: View) -> None:
        for pod in view.pods.values():
            pod.container.set_limit(pod.size.limit_cores)
        super().undo(view)


def _slack(view: View, pod: str) -> float:
    """By the slowest recent operation, finished or not: a sample has too few for a p99."""
    now_s, work_class = view.now_s(), view.pods[pod].work_class
    tails_s = [
        log.latencies_s(now_s - 2 * SAMPLE_S, now_s, now_s).max(initial=0)
        for name, log in view.logs.items()
        if (view.streams[name].pod, view.streams[name].operation.work_class) == (pod, work_class)
    ]
    return float(1 - max(tails_s, default=0) / SLO_S[work_class])
