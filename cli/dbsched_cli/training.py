"""What `train`, `tune` and `adapt` share: their options, their refusals and their progress bar."""

import os
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor
from contextlib import AbstractContextManager, contextmanager
from enum import StrEnum
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

if TYPE_CHECKING:
    from dbsched_training.collectors import Collect
    from dbsched_training.trainer import RunSpec


class Preset(StrEnum):
    SMOKE = "smoke"
    DEFAULT = "default"


PresetOption = Annotated[Preset, typer.Option(help="smoke only shows that everything runs.")]
SeedOption = Annotated[
    int, typer.Option(min=0, max=2**63 - 1, help="The same seed gives the same result.")
]
ConfigOption = Annotated[
    Path | None,
    typer.Option(exists=True, dir_okay=False, help="YAML settings that replace the preset's."),
]
RayOption = Annotated[
    str | None,
    typer.Option(metavar="ADDRESS", help='Collect on this Ray cluster; "local" starts one.'),
]
WorkersOption = Annotated[
    int | None,
    typer.Option(min=1, help="Local processes that collect.", show_default="one a CPU, up to 16"),
]

_MOST_WORKERS = 16
"""Each loads torch, and costs some hundreds of megabytes."""
_EXTRAS = {
    "training": ("torch", "torch_geometric", "onnx", "onnxscript", "optuna", "tensorboard"),
    "ray": ("ray",),
}


@contextmanager
def training_command(out: Path, ray: str | None) -> Iterator[None]:
    """Refuse at once what would otherwise fail after a long run, and report errors plainly."""
    for extra in ["training", "ray"] if ray else ["training"]:
        if missing := [name for name in _EXTRAS[extra] if not find_spec(name)]:
            _fail(f"{', '.join(missing)}: not installed. In a clone, run: pip install '.[{extra}]'")
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        if not os.access(out if out.exists() else out.parent, os.W_OK):
            _fail(f"{out}: not writable")
        yield
    except (OSError, ValueError) as error:
        _fail(str(error))
    except BrokenExecutor:
        _fail("A worker died, perhaps for lack of memory. Run again with fewer --workers.")
    except KeyboardInterrupt:
        typer.echo("Interrupted. The same command goes on from the last checkpoint.", err=True)
        raise typer.Exit(130) from None


def run_folder(out: Path) -> Path:
    return out.with_name(f"{out.name}.run")


def shipped_spec(preset: Preset, config: Path | None, seed: int) -> "RunSpec":
    from dbsched_training.config import PRESETS

    settings = PRESETS[preset].changed_by(config) if config else PRESETS[preset]

    from dbsched_training.trainer import RunSpec
    from dbsched_training.twin.families import families

    return RunSpec(settings, seed, families("training"), families("validation"))


def collecting(workers: int | None, ray: str | None) -> "AbstractContextManager[Collect]":
    from dbsched_training.collectors import collectors

    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return collectors(workers or min(cpus or 1, _MOST_WORKERS), ray)


def write_bundle(spec: "RunSpec", out: Path, collect: "Collect", parent: str | None = None) -> None:
    """Train, showing progress on standard error."""
    from rich.console import Console
    from rich.progress import Progress

    from dbsched_training.train import CHECKPOINT, train
    from dbsched_training.trainer import Trainer

    folder = run_folder(out)
    with Progress(console=Console(stderr=True), transient=True) as progress:
        progress.console.print(f"Curves: tensorboard --logdir {folder}", markup=False)
        task = progress.add_task("Training", total=spec.config.rounds)

        def report(trainer: Trainer) -> None:
            progress.update(task, completed=trainer.round)
            if trainer.validated and (best := trainer.best):
                progress.console.print(
                    f"Round {trainer.round} of {spec.config.rounds}: best so far is round "
                    f"{best.round}, {best.validation.scores['model']:.2%} violations against "
                    f"{best.validation.scores['rules']:.2%} for rules",
                    soft_wrap=True,
                )

        out.write_bytes(train(spec, folder, report, collect, parent))
    (folder / CHECKPOINT).unlink()


def _fail(message: str) -> NoReturn:
    typer.echo(message, err=True)
    raise typer.Exit(1)
