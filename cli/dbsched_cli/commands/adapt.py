"""`dbsched adapt`."""

import json
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dbsched_cli import training

if TYPE_CHECKING:
    from dbsched_training.adapt import Comparison
    from dbsched_training.twin.families import Family


def adapt(
    traces: Annotated[
        list[Path],
        typer.Argument(exists=True, dir_okay=False, help="From an agent's /trace, one a node."),
    ],
    out: Annotated[Path, typer.Option(dir_okay=False, help="The bundle to write.")],
    model: Annotated[str, typer.Option(help="hdrl, or a bundle, to start from.")] = "hdrl",
    namespace: Annotated[str, typer.Option(help="Where dbsched is installed.")] = "dbsched",
    preset: training.PresetOption = training.Preset.DEFAULT,
    seed: training.SeedOption = 0,
    config: training.ConfigOption = None,
    workers: training.WorkersOption = None,
    ray: training.RayOption = None,
) -> None:
    """Fine-tune a model to the load that your own nodes have recorded.

    Writes it and OUT.yaml, its ConfigMap. It recommends a rollout only if, in the twin, the new
    model beats rules and does not lose to the old one.
    """
    with training.training_command(out, ray):
        import yaml

        from dbsched_control.model.onnx import OnnxModel, load, read
        from dbsched_training.config import ADAPTING

        settings = ADAPTING[preset].changed_by(config) if config else ADAPTING[preset]
        parent = read(model)
        old = OnnxModel(parent)
        fitted = [family for trace in traces for family in _fitted(trace)]

        from dbsched_training.adapt import compare, config_map, fine_tuning

        spec = fine_tuning(parent, fitted, settings, seed)
        with training.collecting(workers, ray) as collect:
            training.write_bundle(spec, out, collect, parent.digest)
        new, manifest = load(out), out.with_name(f"{out.name}.yaml")
        resource = config_map(out.read_bytes(), namespace)
        manifest.write_text(yaml.safe_dump(resource, sort_keys=False))
        comparison = compare(old, new, fitted, 4 * settings.validation_seeds)
        _print_comparison(comparison)
        if comparison.objection:
            typer.echo(f"Nothing is recommended: {comparison.objection}.")
        else:
            _print_steps(manifest, resource["metadata"]["name"], new.digest)


def _fitted(trace: Path) -> "list[Family]":
    from dbsched_api.records import MAX_BYTES
    from dbsched_api.trace import read_trace
    from dbsched_training.twin.fitting import fit

    try:
        with trace.open("rb") as stream:
            return fit(read_trace(stream.read(MAX_BYTES + 1)))
    except ValueError as error:
        raise ValueError(f"{trace}: {error}") from None


def _print_comparison(comparison: "Comparison") -> None:
    typer.echo("Weighted violation rate in the twin, on fresh scenarios fitted to the traces:")
    for name in ("rules", "old", "new"):
        typer.echo(f"  {name:<6}{getattr(comparison, name):8.3%}")
    for rival, (low, high) in {"old": comparison.over_old, "rules": comparison.over_rules}.items():
        verdict = "better" if high < 0 else "worse" if low > 0 else "not clearly better or worse"
        typer.echo(f"Against {rival}, new is {verdict}: {low:+.3%} to {high:+.3%} (95% interval).")


def _print_steps(manifest: Path, name: str, digest: str) -> None:
    source = {"builtin": None, "configMap": {"name": name, "key": None, "digest": digest}}
    patch = json.dumps({"spec": {"model": source}})
    typer.echo("To put it through your policy's rollout steps:")
    # `kubectl apply` would copy the bundle into an annotation, where it does not fit.
    typer.echo(f"  kubectl create -f {shlex.quote(str(manifest))}")
    typer.echo(f"  kubectl patch schedulingpolicy NAME --type merge -p {shlex.quote(patch)}")
