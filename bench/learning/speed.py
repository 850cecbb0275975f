"""Whole control ticks a second of CPU time while training collects, and the cost of a full run."""

import argparse
import math
import time
from collections.abc import Sequence

from dbsched_training.collect import Episode, Job
from dbsched_training.collectors import collectors
from dbsched_training.config import PRESETS
from dbsched_training.trainer import RunSpec, Trainer
from dbsched_training.twin.families import families


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--preset", choices=PRESETS, default="default")
    preset = parser.parse_args().preset
    config = PRESETS[preset]
    ticks, collecting_s = 0, 0.0

    with collectors(workers=1) as collect:

        def timed(work: Sequence[Job]) -> list[Episode]:
            nonlocal ticks, collecting_s
            start_s = time.process_time()
            episodes = collect(work)
            collecting_s += time.process_time() - start_s
            replicas = [
                each for whole in episodes for fork in whole.forks for each in fork.replicas
            ]
            ticks += sum(len(each.rewards) for each in episodes + replicas)
            return episodes

        def round_s() -> float:
            start_s = time.process_time()
            trainer.step()
            return time.process_time() - start_s

        # One round of each kind, and no validation. Making a trainer compiles the twin.
        brief = {"rounds": 3, "imitation_share": 0.3, "validate_every": 3, "validation_seeds": 1}
        spec = RunSpec(config.changed(brief), 0, families("training"), families("validation")[:1])
        trainer = Trainer(spec, timed)
        ticks, collecting_s = 0, 0.0
        imitating_s, fine_tuning_s = round_s(), round_s()

    rate = ticks / collecting_s
    validation = [each.draw(0).duration_s for each in families("validation")]
    validations = 1 + config.rounds / config.validate_every
    validating_s = validations * config.validation_seeds * sum(validation) / rate
    imitations = math.ceil(config.imitation_share * config.rounds)
    whole_s = imitations * imitating_s + (config.rounds - imitations) * fine_tuning_s + validating_s
    print(f"Collection: {rate:,.0f} ticks a second a core ({ticks:,} ticks)")
    print(f"A round: {imitating_s:.0f} s of imitation, or {fine_tuning_s:.0f} s of fine-tuning")
    print(f"The {preset} preset on one core, extrapolated from those: {whole_s / 60:.0f} minutes")


if __name__ == "__main__":
    main()
