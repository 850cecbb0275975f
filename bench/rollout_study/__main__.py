"""Prints, as a Markdown table, how simulated rollouts of known harm ended."""

import argparse
from statistics import median

from bench.rollout_study.rollouts import STEP_S, Ending, roll_out
from dbsched_api.analysis import Verdict

FLEETS = ("1/1", "2/3", "3/30", "15/30")


def _row(fleet: str, harm: float, step_s: int, endings: list[Ending]) -> str:
    def share(count: int) -> str:
        return f"{count / len(endings):.1%}"

    cells = (
        fleet.replace("/", " of "),
        f"x{harm:g}",
        *(
            share(sum(ending.verdict is verdict for ending in endings))
            for verdict in (Verdict.PASSED, Verdict.FAILED, Verdict.INCONCLUSIVE)
        ),
        share(
            sum(
                end.verdict is not Verdict.INCONCLUSIVE and end.after_s <= step_s for end in endings
            )
        ),
        f"{median(ending.after_s for ending in endings) / 60:.0f}",
    )
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rollouts", type=int, default=1000, help="for each row")
    parser.add_argument("--seed", type=int, default=70913)
    parser.add_argument("--fleets", nargs="+", default=FLEETS, metavar="CANARIES/NODES")
    parser.add_argument("--harms", nargs="+", type=float, default=(1, 2), metavar="FACTOR")
    parser.add_argument("--step", type=int, default=STEP_S, metavar="SECONDS")
    parser.add_argument(
        "--steady", type=float, metavar="RATE", help="constant load, of operations seen a second"
    )
    options = parser.parse_args()
    print(
        "| Canary nodes | Violations | Promoted | Rolled back | Held at 2 h "
        "| Decided on time | Median minutes |\n" + "|---" * 7 + "|"
    )
    for fleet in options.fleets:
        canaries, nodes = map(int, fleet.split("/"))
        for harm in options.harms:
            endings = [
                roll_out(options.seed, index, nodes, canaries, harm, options.step, options.steady)
                for index in range(options.rollouts)
            ]
            print(_row(fleet, harm, options.step, endings), flush=True)


if __name__ == "__main__":
    main()
