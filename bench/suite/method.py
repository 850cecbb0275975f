"""One scenario's stages: choose its best peer, then play all arms in paired rounds."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property
from random import Random
from statistics import fmean
from typing import NamedTuple

from bench.suite.arms import KERNEL, PEER, in_charge
from bench.suite.client import Run
from bench.suite.comparison import badness
from bench.suite.deployment import Deployment
from bench.suite.figures import Figures
from bench.suite.peers import BETWEEN_PODS, INSIDE
from bench.suite.peers.peer import Both, Peer
from bench.suite.results import Key, Result, Results, Stage
from bench.suite.scenarios import MAIN, SCENARIOS, SERVERS, Stream

WARM_UP_S = 2.5
SCREENING_WARM_UP_S, SCREENING_SHARE = 1.0, 0.6
LADDER_CORES = (0.3, 0.7, 1.2, 1.7)
"""The reports and batch work that are offered at each step."""
STEP_WARM_UP_S, STEP_S = 0.5, 3.0


class _Load(NamedTuple):
    streams: Mapping[str, Stream]
    warm_up_s: float
    seconds: float


@dataclass(frozen=True)
class Plan:
    arms: Sequence[str]
    rounds: int
    ladders: int
    screened: bool
    """Otherwise the peer is the first that suits."""


class Campaign(ExitStack):
    """Plays only what the results lack, and starts the servers only then."""

    def __init__(self, name: str, results: Results, played: Callable[[Result], None]) -> None:
        super().__init__()
        self._name, self._scenario = name, SCENARIOS[name]
        self._results, self._played = results, played
        self._speed = 1.0
        self._speeds: list[float] = []
        """Of the runs under the scenario's own load, since `_speed` was set."""

    def play(self, plan: Plan) -> None:
        streams, seconds = self._scenario.streams, self._scenario.seconds
        best = self._best_peer(plan.screened) if PEER in plan.arms else Peer()
        self._follow_speed()
        self._runs("alone", 0, KERNEL, Peer(), [_Load({MAIN: streams[MAIN]}, 1.0, seconds)])
        stages: list[tuple[Stage, int, list[_Load]]] = [
            ("rounds", plan.rounds, [_Load(streams, WARM_UP_S, seconds)]),
            ("ladder", plan.ladders * self._scenario.capacity, self._ladder()),
        ]
        for stage, rounds, loads in stages:
            for number in range(rounds):
                order = Random(self._seed(stage, number)).sample(plan.arms, len(plan.arms))
                for arm in order:
                    self._runs(stage, number, arm, best if arm == PEER else Peer(), loads)
                self._follow_speed()

    def _follow_speed(self) -> None:
        """Only between rounds, and by all of their arms alike."""
        self._speed, self._speeds = fmean(self._speeds or [self._speed]), []

    def _best_peer(self, screened: bool) -> Peer:
        """The best between pods, then each inside beside it, and a play-off of the best two."""
        scenario = self._scenario
        dialect = SERVERS[scenario.streams[MAIN].pod].dialect
        between, inside = (
            [each for each in peers if each.suits(scenario, dialect)]
            for peers in (BETWEEN_PODS, INSIDE)
        )
        if not screened:
            return Both((*between, Peer())[0], (*inside, Peer())[0])
        loads = (
            _Load(scenario.streams, SCREENING_WARM_UP_S, SCREENING_SHARE * scenario.seconds),
            _Load(scenario.streams, WARM_UP_S, scenario.seconds),
        )

        def ranked(peers: Sequence[Both], rounds: int) -> list[Both]:
            def runs(peer: Both) -> list[Figures]:
                return [
                    self._runs("screening", n, PEER, peer, [loads[n]])[0] for n in range(rounds)
                ]

            return sorted(peers, key=lambda peer: badness(runs(peer)))

        single = ranked([Both(each, Peer()) for each in between], 1)
        base = single[0].between_pods if single else Peer()
        return ranked(ranked([*single, *(Both(base, each) for each in inside)], 1)[:2], 2)[0]

    def _ladder(self) -> list[_Load]:
        """The first step has a whole warm-up. Other streams share each step equally."""
        streams = self._scenario.streams
        others = [name for name in streams if not streams[name].work_class.latency_bound]
        return [
            _Load(
                {**streams, **{n: replace(streams[n], cores=cores / len(others)) for n in others}},
                STEP_WARM_UP_S if step else WARM_UP_S,
                STEP_S,
            )
            for step, cores in enumerate(LADDER_CORES)
        ]

    def _runs(
        self, stage: Stage, number: int, arm: str, peer: Peer, loads: Sequence[_Load]
    ) -> list[Figures]:
        """Under one arm, one after another."""
        key = Key(self._name, stage, number, arm, repr(peer) if arm == PEER else "")
        if not (found := self._results.find(key)):
            with in_charge(self._deployment, arm, peer) as play:
                runs = [play(Run(*load, self._seed(stage, number), self._speed)) for load in loads]
            if stage in ("screening", "rounds"):
                self._speeds.append(runs[0].speed)
            self._played(found := Result(key=key, runs=runs))
        return found.runs

    def _seed(self, stage: Stage, number: int) -> str:
        return f"{self._results.seed} {self._name} {stage} {number}"

    @cached_property
    def _deployment(self) -> Deployment:
        return self.enter_context(Deployment(self._scenario))
