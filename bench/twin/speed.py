"""How many events a second the twin handles on one core, snapshots included."""

import time

from dbsched_training.twin.families import families
from dbsched_training.twin.scenario import Scenario
from dbsched_training.twin.simulator import Simulator

SIZES = (2, 4, 8, 16, 64)
SECONDS = 30


def _time(scenario: Scenario) -> tuple[int, float]:
    simulator = Simulator(scenario)
    start_s = time.process_time()
    while not simulator.finished:
        simulator.tick()
    return simulator.events, time.process_time() - start_s


def main() -> None:
    pool = families("training")
    _time(pool[0].draw(0))  # This compiles it.
    print("| Simulated cores | Million events a second | Times real time |\n|---|---|---|")
    for cores in SIZES:
        events, spent_s = 0, 0.0
        for family in pool:
            scenario = family.draw(0).model_copy(update={"cores": cores, "duration_s": SECONDS})
            count, took_s = _time(scenario)
            events, spent_s = events + count, spent_s + took_s
        print(f"| {cores} | {events / spent_s / 1e6:.1f} | {SECONDS * len(pool) / spent_s:,.0f} |")


if __name__ == "__main__":
    main()
