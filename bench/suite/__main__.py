"""Tune each peer, screen them all, then repeat the kernel, the best peer and dbsched in turns."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from bench.suite import report
from bench.suite.deployment import Deployment
from bench.suite.peers import CANDIDATES
from bench.suite.peers.peer import Peer
from bench.suite.play import ALONE, KERNEL, MODELS, play, why_unplayable
from bench.suite.results import Key, Result, Results, Stage
from bench.suite.scenarios import SCENARIOS
from testbed.machine import describe

SECONDS, ROUNDS = 60, 5
QUICK_SECONDS = 12
QUICK_PEER = "renice"
"""The only one that acts both between pods and inside them."""
_SEEDS: dict[Stage, int] = {"tuning": 1000, "screening": 2000, "rounds": 0}


class Suite:
    def __init__(self, results: Results, path: Path, scenarios: Sequence[str]) -> None:
        self.results, self._path, self._scenarios = results, path, scenarios

    def whole(self, rounds: int) -> None:
        """Without all the scenarios no peer can be called the best."""
        self.sweep("tuning", 0, [(arm, peer) for arm in CANDIDATES for peer in CANDIDATES[arm]])
        self.sweep("screening", 0, self._tuned([*CANDIDATES, ALONE]))
        self.repeat([KERNEL, self.results.best_peer() or QUICK_PEER, *MODELS], rounds)

    def repeat(self, arms: Sequence[str], rounds: int) -> None:
        for number in range(rounds):
            self.sweep("rounds", number, self._tuned(arms))

    def sweep(self, stage: Stage, number: int, arms: list[tuple[str, Peer]]) -> None:
        """Each scenario starts with another arm, so that drift favours none."""
        results = self.results
        seconds = QUICK_SECONDS if stage == "tuning" else results.seconds
        for turn, scenario in enumerate(self._scenarios, number):
            order = arms[turn % len(arms) :] + arms[: turn % len(arms)]
            keys = {Key(stage, number, scenario, arm, repr(peer)): peer for arm, peer in order}
            if not (due := [key for key in keys if not results.has(key)]):
                continue
            with Deployment(SCENARIOS[scenario]) as ready:
                for key in due:
                    figures = play(ready, key.arm, keys[key], seconds, _SEEDS[stage] + number)
                    results.runs.append(Result(key=key, figures=figures))
                    results.save(self._path)
                    name = key.peer if stage == "tuning" else key.arm
                    rate = f"{figures.violation_rate:.2%}"
                    print(f"{stage} {number + 1}, {scenario}, {name}: {rate}", flush=True)

    def _tuned(self, arms: Sequence[str]) -> list[tuple[str, Peer]]:
        return [(arm, self.results.tuned(arm)) for arm in arms]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.suite", description=__doc__)
    parser.add_argument("--quick", action="store_true", help="one short round, with one peer")
    parser.add_argument("--scenario", nargs="+", choices=SCENARIOS, default=list(SCENARIOS))
    parser.add_argument("--arm", nargs="+", choices=[KERNEL, *CANDIDATES, *MODELS, ALONE])
    parser.add_argument("--rounds", type=int, help=f"{ROUNDS}, or 1 with --quick")
    parser.add_argument("--out", type=Path, help="runs/suite, or runs/quick with --quick")
    options = parser.parse_args()
    if reason := why_unplayable():
        parser.exit(1, f"The suite needs a real kernel: {reason}.\n")
    folder = options.out or Path("runs", "quick" if options.quick else "suite")
    folder.mkdir(parents=True, exist_ok=True)
    path, page = folder / "results.json", folder / "report.html"
    try:
        results = Results.resume(path, describe(), QUICK_SECONDS if options.quick else SECONDS)
    except ValueError as error:
        parser.exit(1, f"{error}\n")

    suite = Suite(results, path, options.scenario)
    rounds = options.rounds or (1 if options.quick else ROUNDS)
    try:
        if options.arm or options.quick:
            suite.repeat(options.arm or [KERNEL, QUICK_PEER, *MODELS], rounds)
        else:
            suite.whole(rounds)
    except KeyboardInterrupt:
        parser.exit(130, "Interrupted. The same command goes on from here.\n")
    page.write_text(report.page(results), encoding="utf-8")
    print(f"Wrote {path} and {page}")


if __name__ == "__main__":
    main()
