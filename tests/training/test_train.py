"""Whole runs, on short scenarios."""

import base64
import gzip
import json
import re
import shlex
import sys
from types import SimpleNamespace

import pytest
import yaml
from typer.testing import CliRunner

from dbsched_api import bundle
from dbsched_api.classes import WorkClass
from dbsched_cli.main import app
from dbsched_control.model.onnx import load
from dbsched_training.twin.families import Family, families
from tests.control.bundles import constant_bundle, first_release_bundle
from tests.training.parity import assert_parity
from tests.twin.test_fitting import load as class_load
from tests.twin.test_fitting import trace

TINY = {
    "width": 8,
    "layers": 1,
    "rounds": 3,
    "imitation_updates": 2,
    "scenarios": 2,
    "replicas": 2,
    "hold_ticks": 5,
    "horizon_holds": 1,
    "batch": 8,
    "sac_updates": 2,
    "ppo_epochs": 1,
    "maml_tasks": 1,
    "validation_seeds": 1,
    "validate_every": 1,
}


def short(split, count):
    changes = {"duration_s": 15, "cores": 2}
    return [Family(each.name, each.template | changes) for each in families(split)[:count]]


def spec(seed=1, **settings):
    from dbsched_training.config import Config
    from dbsched_training.trainer import RunSpec

    return RunSpec(Config(**TINY | settings), seed, short("training", 2), short("validation", 1))


def trainer(spec, collect=None):
    import torch

    from dbsched_training.collectors import collect_here
    from dbsched_training.trainer import Trainer

    torch.set_num_threads(1)
    return Trainer(spec, collect or collect_here)


def final_weights(trainer):
    while not trainer.finished:
        trainer.step()
    return {name: array.tobytes() for name, array in trainer.learner.networks.weights().items()}


@pytest.fixture
def dbsched(tmp_path, monkeypatch):
    """Runs a command in an empty folder, on short scenarios with tiny settings."""
    monkeypatch.chdir(tmp_path)
    shortened = {split: short(split, 1) for split in ("training", "validation")}
    monkeypatch.setattr("dbsched_training.twin.families.families", shortened.get)

    def run(*arguments, **settings):
        (tmp_path / "tiny.yaml").write_text(yaml.safe_dump(TINY | settings))
        return CliRunner().invoke(app, [*arguments, "--config", "tiny.yaml", "--workers", "1"])

    return run


@pytest.mark.slow
def test_a_resumed_run_ends_exactly_as_an_uninterrupted_one(tmp_path):
    from dbsched_training import checkpoint

    whole = trainer(spec())
    whole.step()
    checkpoint.save(whole, tmp_path / "saved")
    expected = final_weights(whole)
    resumed = trainer(spec())
    checkpoint.resume(resumed, tmp_path / "saved")

    assert resumed.round == 1
    assert final_weights(resumed) == expected
    assert resumed.best.validation == whole.best.validation
    assert final_weights(trainer(spec(seed=2))) != expected
    with pytest.raises(ValueError, match="another seed, configuration or release"):
        checkpoint.resume(trainer(spec(seed=2)), tmp_path / "saved")
    (tmp_path / "saved").write_bytes((tmp_path / "saved").read_bytes()[:5000])
    with pytest.raises(ValueError, match="damaged"):
        checkpoint.resume(resumed, tmp_path / "saved")


@pytest.mark.slow
def test_training_stops_when_validation_has_stopped_improving():
    updates = dict.fromkeys(("imitation_updates", "sac_updates", "ppo_epochs", "maml_updates"), 0)
    idle = trainer(spec(rounds=50, patience=2, **updates))
    final_weights(idle)
    assert (idle.best.round, idle.round) == (1, 3)


@pytest.mark.slow
def test_train_resumes_after_an_interruption_and_writes_a_bundle_and_curves(
    dbsched, tmp_path, monkeypatch
):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    from dbsched_training.trainer import Trainer

    step, begun = Trainer.step, []

    def interrupted_once(trainer):
        begun.append(trainer.round)
        if len(begun) == 2:
            raise KeyboardInterrupt
        return step(trainer)

    monkeypatch.setattr(Trainer, "step", interrupted_once)
    first, second = (dbsched("train", "--seed", "7", "--out", "m.bundle") for _ in range(2))

    assert (first.exit_code, second.exit_code) == (130, 0), second.output
    assert begun == [0, 1, 1, 2]
    model = load(tmp_path / "m.bundle")
    assert second.stdout == f"m.bundle: {model.digest}\n"
    assert (model.manifest.seed, model.manifest.configuration["width"]) == (7, 8)
    written = bundle.unpack((tmp_path / "m.bundle").read_bytes())
    assert_parity(written)
    assert b".py" not in written.members[bundle.POLICY]
    curves = EventAccumulator(str(tmp_path / "m.bundle.run")).Reload()
    assert {event.step for event in curves.Scalars("imitation/actions")} == {1}
    assert {event.step for event in curves.Scalars("sac/critic")} == {2, 3}
    assert not (tmp_path / "m.bundle.run" / "checkpoint.pt").exists()


@pytest.mark.slow
def test_tune_goes_on_from_its_earlier_trials_and_writes_settings_for_train(dbsched, tmp_path):
    from dbsched_training.config import Config

    first, second = (
        dbsched("tune", "--trials", trials, "--out", "best.yaml", rounds=1) for trials in "12"
    )
    assert (first.exit_code, second.exit_code) == (0, 0), second.output
    assert [result.stdout.split(":")[0] for result in (first, second)] == ["trial 0", "trial 1"]
    assert Config().changed_by(tmp_path / "best.yaml").replicas == TINY["replicas"]


def recorded(path):
    """Two minutes of transactions beside reports, as an agent serves them."""
    busy = {WorkClass.OLTP: class_load(1.0, slo_s=0.05), WorkClass.OLAP: class_load(0.8, slo_s=5)}
    lines = (frame.model_dump_json() + "\n" for frame in trace(lambda _: busy, cores=2))
    path.write_bytes(gzip.compress("".join(lines).encode()))


@pytest.fixture
def scored(monkeypatch):
    """Fixes the comparison's violation rates, which after a tiny run would be chance."""

    def fix(rules, old, new):
        def run(_, model):
            rate = rules if model == "rules" else new if model.manifest.parent else old
            return SimpleNamespace(weighted_violation_rate=rate)

        monkeypatch.setattr("dbsched_training.adapt.run", run)

    return fix


@pytest.mark.slow
def test_adapt_turns_a_trace_into_a_bundle_and_the_config_map_that_rolls_it_out(
    dbsched, tmp_path, scored
):
    from dbsched_training.networks.hdrl import weights_from_bytes

    scored(rules=0.2, old=0.3, new=0.1)
    recorded(tmp_path / "node.trace")
    result = dbsched("adapt", "node.trace", "--out", "m.bundle", "--namespace", "ops", rounds=1)

    assert result.exit_code == 0, result.output
    old, new = bundle.unpack(bundle.builtin()), bundle.check((tmp_path / "m.bundle").read_bytes())
    assert new.manifest.parent == old.digest
    assert "fitted/0/model" in new.manifest.scores
    before, after = (weights_from_bytes(each.members[bundle.WEIGHTS]) for each in (old, new))
    learned = [name for name in before if not name.startswith("novelty.")]
    assert 0 < max(abs(after[name] - before[name]).max() for name in learned) < 0.05
    assert re.search(r"rules .*%\n +old .*%\n +new .*%\n.*95% interval", result.stdout)
    config_map = yaml.safe_load((tmp_path / "m.bundle.yaml").read_text())
    [content] = config_map["binaryData"].values()
    assert bundle.digest_of(base64.b64decode(content)) == new.digest
    assert config_map["metadata"]["namespace"] == "ops"
    source = json.loads(shlex.split(result.stdout.splitlines()[-1])[-1])["spec"]["model"]
    assert source["configMap"]["name"] == config_map["metadata"]["name"]
    assert source["configMap"]["digest"] == new.digest


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rates", "why"),
    [
        ((0.1, 0.3, 0.2), "rules scores better"),
        ((0.3, 0.1, 0.2), "the old model scores better"),
        ((0, 0, 0), "rules scores as well"),
    ],
)
def test_adapt_recommends_no_model_that_loses(dbsched, tmp_path, scored, rates, why):
    scored(*rates)
    recorded(tmp_path / "node.trace")
    result = dbsched("adapt", "node.trace", "--out", "m.bundle", rounds=1)
    assert result.exit_code == 0, result.output
    assert "kubectl" not in result.stdout
    assert f"Nothing is recommended: {why}" in result.stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["tiny.yaml"], "tiny.yaml: not a whole gzip file"),
        (["node.trace", "--model", "node.trace"], "the bundle is corrupt"),
        (["node.trace", "--model", "bare.bundle"], "cannot be adapted: it has no weights.npz"),
        (["node.trace", "--model", "first.bundle"], "on the same traces, without --model"),
    ],
)
def test_adapt_refuses_what_it_cannot_learn_from(dbsched, tmp_path, arguments, cause):
    recorded(tmp_path / "node.trace")
    (tmp_path / "bare.bundle").write_bytes(constant_bundle())
    (tmp_path / "first.bundle").write_bytes(first_release_bundle())
    result = dbsched("adapt", *arguments, "--out", "m.bundle")
    assert result.exit_code == 1
    assert cause in result.stderr
    assert not (tmp_path / "m.bundle").exists()


@pytest.mark.parametrize(
    "where",
    [
        pytest.param((2, None), id="workers", marks=pytest.mark.slow),
        pytest.param((1, "local"), id="ray", marks=pytest.mark.full),
    ],
)
def test_collecting_elsewhere_trains_the_same_model(monkeypatch, where):
    from dbsched_training.collectors import collectors

    monkeypatch.setattr("dbsched_training.collect.SCENARIOS_A_JOB", 1)
    with collectors(*where) as elsewhere:
        assert final_weights(trainer(spec(), elsewhere)) == final_weights(trainer(spec()))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "cause"),
    [({"round": 3}, "tiny.yaml: round: Extra"), ({"replicas": 1}, "tiny.yaml: replicas: ")],
)
def test_a_bad_setting_is_named(dbsched, settings, cause):
    result = dbsched("train", "--out", "m.bundle", **settings)
    assert result.exit_code == 1
    assert cause in result.stderr


@pytest.mark.parametrize("command", [["train"], ["tune"], ["adapt", "tiny.yaml"]])
def test_without_torch_a_command_says_what_to_install(dbsched, monkeypatch, command):
    monkeypatch.setitem(sys.modules, "torch", None)
    result = dbsched(*command, "--out", "m")
    assert result.exit_code == 1
    assert "pip install '.[training]'" in result.stderr
