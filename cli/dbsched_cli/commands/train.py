"""`dbsched train`."""

from pathlib import Path
from typing import Annotated

import typer

from dbsched_cli import training


def train(
    out: Annotated[Path, typer.Option(dir_okay=False, help="The bundle to write.")],
    preset: training.PresetOption = training.Preset.DEFAULT,
    seed: training.SeedOption = 0,
    config: training.ConfigOption = None,
    workers: training.WorkersOption = None,
    ray: training.RayOption = None,
) -> None:
    """Train a model in the twin.

    Checkpoints and TensorBoard curves go to OUT.run. An interrupted run goes on from there.
    """
    from dbsched_api.bundle import digest_of

    with training.training_command(out, ray):
        spec = training.shipped_spec(preset, config, seed)
        with training.collecting(workers, ray) as collect:
            training.write_bundle(spec, out, collect)
        typer.echo(f"{out}: {digest_of(out.read_bytes())}")
