import io
import json
import os
import subprocess
import sys
import zipfile
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dbsched_api import bundle
from dbsched_api.bundle import BundleError
from dbsched_control.model.answer import MOVES
from dbsched_control.model.onnx import FEATURES, blank_observation, load
from tests.control.bundles import constant_bundle, constant_policy

GOOD = constant_bundle(share=0.5)


def repacked(compression=zipfile.ZIP_DEFLATED, **changes):
    """GOOD with some members replaced, or with None removed, and no checksum brought up to date."""
    with zipfile.ZipFile(io.BytesIO(GOOD)) as archive:
        members = {name: archive.read(name) for name in archive.namelist()} | changes
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", compression) as archive:
        for name, content in members.items():
            if content is not None:
                archive.writestr(name, content)
    return buffer.getvalue()


def with_manifest(**fields):
    manifest = bundle.unpack(GOOD).manifest.model_dump() | fields
    return repacked(**{bundle.MANIFEST: json.dumps(manifest)})


def with_policy(policy):
    return bundle.pack(bundle.unpack(GOOD).manifest, {bundle.POLICY: policy})


REFUSALS = {
    "corrupt: File is not a zip": GOOD[:-30],
    "too large: the limit": GOOD + bytes(bundle.MAX_BYTES),
    "too large: it unpacks": repacked(padding=bytes(bundle.MAX_UNPACKED_BYTES)),
    "stored or deflated": repacked(zipfile.ZIP_BZIP2),
    "no manifest.json": repacked(**{bundle.MANIFEST: None}),
    "no policy.onnx": repacked(**{bundle.POLICY: None}),
    "policy.onnx does not match its checksum": repacked(**{bundle.POLICY: b"other"}),
    "extra does not match its checksum": repacked(extra=b"unlisted"),
    "not JSON": repacked(**{bundle.MANIFEST: b"{"}),
    "format 2; this release reads format 1": with_manifest(format=2, seed="renamed"),
    "uncertainty_threshold: .* finite": with_manifest(uncertainty_threshold=float("nan")),
    r"edges\[1\] is 'age' there and 'contention' here": constant_bundle(
        features=FEATURES | {"edges": ("communication", "age")}
    ),
    "policy.onnx does not run": with_policy(b"not onnx"),
    r"shapes \[\(3,\)": with_policy(constant_policy([0, 0, 0])),
}


@pytest.mark.parametrize("cause", REFUSALS)
def test_a_bad_bundle_is_refused_with_its_cause(cause):
    with pytest.raises(BundleError, match=cause):
        load(REFUSALS[cause])


@given(st.integers(0, len(GOOD) - 1), st.integers(1, 255))
def test_a_damaged_byte_is_refused_or_changes_nothing(position, flip):
    damaged = bytearray(GOOD)
    damaged[position] ^= flip
    try:
        unpacked = bundle.unpack(bytes(damaged))
    except BundleError:
        return
    assert replace(unpacked, digest=bundle.digest_of(GOOD)) == bundle.unpack(GOOD)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(BundleError, match=r"absent\.bundle: No such file"):
        load(tmp_path / "absent.bundle")


def test_the_operator_refuses_other_features_without_running_the_model():
    assert bundle.check(GOOD).digest == load(GOOD).digest
    with pytest.raises(BundleError, match="made for other features"):
        bundle.check(constant_bundle(features=FEATURES | {"version": ("0",)}))


def test_the_move_is_the_best_one_allowed_and_stays_until_the_next_is_due():
    model, observation = load(constant_bundle(move=np.arange(len(MOVES)))), blank_observation(1, 1)
    observation.move_mask[5:] = False
    assert model.act(observation).move == 4
    assert model.act(replace(observation, meta_due=False, move=2)).move == 2


def test_a_model_is_uncertain_above_its_threshold():
    answers = [
        load(constant_bundle(uncertainty=x)).act(blank_observation(1, 1)) for x in (0.9, 1.1)
    ]
    assert [answer.uncertain for answer in answers] == [False, True]


@pytest.mark.parametrize(
    ("data", "rank"),
    [
        (constant_bundle(move=np.full(len(MOVES), np.nan)), 0),
        (constant_bundle(uncertainty=np.nan), 0),
        (GOOD, 99),
    ],
    ids=["NaN scores", "NaN uncertainty", "an error in the graph"],
)
def test_a_model_that_fails_gives_no_valid_move(data, rank):
    observation = replace(blank_observation(1, 1), group_rank=np.array([rank]))
    assert load(data).act(observation).move not in range(len(MOVES))


def test_the_built_in_model_fits_this_release_and_a_config_map():
    assert len(bundle.builtin()) < bundle.MAX_BYTES
    assert load("hdrl").manifest.scores["round"] > 0


ON_ONE_CPU = """
import os
from dbsched_control.model.onnx import blank_observation, load
before = len(os.listdir("/proc/self/task"))
model = load("hdrl")
model.act(blank_observation(50, 200))
print(len(os.listdir("/proc/self/task")) - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs taskset and /proc")
def test_confined_to_one_cpu_the_model_starts_no_thread_and_reports_no_error():
    cpu = str(min(os.sched_getaffinity(0)))
    command = ["taskset", "-c", cpu, sys.executable, "-c", ON_ONE_CPU]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert (done.stdout, done.stderr) == ("0\n", "")


@pytest.mark.slow
def test_the_built_in_model_doubts_strange_nodes_and_seldom_others():
    from bench.learning.uncertainty import STRANGE, uncertain_share
    from dbsched_training.twin.families import families

    assert uncertain_share(load("hdrl"), families("validation")[:4], draws=1) < 0.05
    assert uncertain_share(load("hdrl"), list(STRANGE.values()), draws=1) > 0.5


@pytest.mark.slow
def test_the_built_in_model_has_fewer_violations_than_rules():
    from bench.twin.compare import rates

    ours, theirs = (rates(name, "validation", seed=0) for name in ("hdrl", "rules"))
    assert sum(ours.values()) < 0.9 * sum(theirs.values())
