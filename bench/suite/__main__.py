"""In each scenario choose the best peer, then play it, the kernel and dbsched in paired rounds."""

import argparse
import time
from pathlib import Path

from bench.suite import report
from bench.suite.arms import ARMS, KERNEL, OURS, PEER
from bench.suite.comparison import Comparison
from bench.suite.deployment import why_unplayable
from bench.suite.method import Campaign, Plan
from bench.suite.results import Result, Results
from bench.suite.scenarios import SCENARIOS
from bench.suite.targets import targets
from testbed.machine import describe

WHOLE = Plan(ARMS, rounds=4, ladders=3, screened=True)
QUICK = Plan((KERNEL, PEER, OURS), rounds=1, ladders=0, screened=False)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.suite", description=__doc__)
    parser.add_argument("--quick", action="store_true", help="one round, with an untuned peer")
    parser.add_argument("--scenario", nargs="+", choices=SCENARIOS, default=list(SCENARIOS))
    parser.add_argument("--arm", nargs="+", choices=ARMS)
    parser.add_argument("--rounds", type=int, help=f"{WHOLE.rounds}, or 1 with --quick")
    parser.add_argument("--seed", type=int, default=0, help="tune on another than 0")
    parser.add_argument("--out", type=Path, help="runs/suite, or runs/quick with --quick")
    options = parser.parse_args()
    if reason := why_unplayable():
        parser.exit(1, f"The suite needs a real kernel: {reason}.\n")
    folder = options.out or Path("runs", "quick" if options.quick else "suite")
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / "results.json"
    try:
        results = Results.resume(path, describe(), options.seed)
    except ValueError as error:
        parser.exit(1, f"{error}\n")

    def played(result: Result) -> None:
        results.played.append(result)
        results.save(path)
        print(f"{time.monotonic() - began_s:5.0f} s  {_summary(result)}", flush=True)

    usual, began_s = QUICK if options.quick else WHOLE, time.monotonic()
    rounds = options.rounds or usual.rounds
    plan = Plan(options.arm or usual.arms, rounds, min(rounds, usual.ladders), usual.screened)
    try:
        for name in options.scenario:
            with Campaign(name, results, played) as campaign:
                campaign.play(plan)
    except KeyboardInterrupt:
        parser.exit(130, "Interrupted. The same command goes on from here.\n")
    for about, reached, met in targets(Comparison(results)):
        print(f"{report.VERDICTS[met]:8}{about}: {reached}")
    print(f"Wrote {path} and {report.write(results, folder)}")


def _summary(result: Result) -> str:
    key = result.key
    runs = (
        f"p99 {1000 * run.main.p99_s:.1f} ms, {run.violation_rate:.2%} late, "
        f"{run.other_cores:.2f} cores of other work, {run.cpu_use:.0%} busy"
        for run in result.runs
    )
    return f"{key.scenario}, {key.stage} {key.round + 1}, {key.peer or key.arm}: {'; '.join(runs)}"


if __name__ == "__main__":
    main()
