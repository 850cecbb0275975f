"""Whole control ticks a second of CPU time while training collects, and the cost of a full run."""

import time
from collections.abc import Sequence

from dbsched_training.collect import Episode, Job
from dbsched_training.collectors import collectors
from dbsched_training.config import PRESETS
from dbsched_training.trainer import RunSpec, Trainer
from dbsched_training.twin.families import families


def main() -> None:
    config = PRESETS["default"]
    ticks, collecting_s = 0, 0.0

    with collectors(workers=1) as collect:

        def timed(work: Sequence[Job]) -> list[Episode]:
            nonlocal ticks, collecting_s
            start_s = time.process_time()
            episodes = collect(work)
            collecting_s = time.process_time() - start_s
            replicas = [
                each for whole in episodes for fork in whole.forks for each in fork.replicas
            ]
            ticks = sum(len(each.rewards) for each in episodes + replicas)
            return episodes

        # Making a trainer plays its validation scenarios, which compiles the twin.
        trainer = Trainer(
            RunSpec(config, 0, families("training"), families("validation")[:1]), timed
        )
        start_s = time.process_time()
        trainer.step()
        learning_s = time.process_time() - start_s - collecting_s

    rate = ticks / collecting_s
    validation = [each.draw(0).duration_s for each in families("validation")]
    validations = 1 + config.rounds / config.validate_every
    validating_s = validations * config.validation_seeds * sum(validation) / rate
    whole_s = config.rounds * (collecting_s + learning_s) + validating_s
    print(f"Collection: {rate:,.0f} ticks a second a core ({ticks:,} ticks)")
    print(f"The default preset on one core, extrapolated from a round: {whole_s / 60:.0f} minutes")


if __name__ == "__main__":
    main()
