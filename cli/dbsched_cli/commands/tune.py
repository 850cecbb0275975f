"""`dbsched tune`."""

from pathlib import Path
from typing import Annotated

import typer

from dbsched_cli import training


def tune(
    out: Annotated[Path, typer.Option(dir_okay=False, help="The settings to write, as YAML.")],
    trials: Annotated[int, typer.Option(min=1, help="Each is one training run.")] = 20,
    preset: training.PresetOption = training.Preset.DEFAULT,
    seed: training.SeedOption = 0,
    config: training.ConfigOption = None,
    workers: training.WorkersOption = None,
    ray: training.RayOption = None,
) -> None:
    """Search for the settings that train best, for `dbsched train --config`.

    Prints each trial's violations as a multiple of those of rules. Trials are kept in OUT.run, so
    a search can be resumed, or extended with more --trials.
    """
    with training.training_command(out, ray):
        spec = training.shipped_spec(preset, config, seed)

        import yaml

        from dbsched_training.tune import tune as search

        with training.collecting(workers, ray) as collect:
            best = search(spec, trials, training.run_folder(out), collect, typer.echo)
        out.write_text(yaml.safe_dump(spec.config.changed(best).model_dump(), sort_keys=False))
        typer.echo(f"Next: dbsched train --config {out} --out model.bundle")
