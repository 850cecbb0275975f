"""A bundle is a program, and gets a bounded share of the agent's memory and time."""

import gc
import subprocess
import sys
import time
from dataclasses import replace

import numpy as np
import psutil
import pytest

from dbsched_api import bundle
from dbsched_control.model.answer import MOVES
from dbsched_control.model.onnx import OnnxModel, blank_observation, load, read
from tests.control.bundles import allocating_bundle, constant_bundle, looping_bundle

pytestmark = pytest.mark.slow

GIGABYTE = 250e6
"""In floats."""
BUSY = replace(blank_observation(2, 3), state=blank_observation(2, 3).state + 1)
LOAD = """
import resource, sys
from dbsched_api.bundle import BundleError
from dbsched_control.model.onnx import load
try:
    load(sys.stdin.buffer.read())
    print("accepted")
except BundleError as error:
    print(error)
own = next(line for line in open("/proc/self/status") if line.startswith("VmHWM"))
print((int(own.split()[1]) + resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss) >> 10)
"""


def children():
    return {child.pid for child in psutil.Process().children()}


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (allocating_bundle(GIGABYTE), "needs over 96 MiB"),
        (allocating_bundle(GIGABYTE / 3, by="size"), "needs over 96 MiB"),
        (allocating_bundle(GIGABYTE / 200, by="size"), "needs over 96 MiB"),
        (looping_bundle(1e18), "s of CPU"),
    ],
    ids=["a constant", "when it runs", "only on large graphs", "never ends"],
)
def test_a_greedy_bundle_is_refused_within_the_charts_memory(data, cause):
    done = subprocess.run(
        [sys.executable, "-c", LOAD], input=data, capture_output=True, check=True, timeout=60
    )
    verdict, peak_mib = done.stdout.decode().splitlines()
    assert cause in verdict
    assert int(peak_mib) < 300


def test_a_manifest_that_would_swell_when_parsed_is_refused():
    good = bundle.unpack(constant_bundle())
    swollen = good.manifest.model_copy(update={"configuration": {"a": [[]] * 100_000}})
    with pytest.raises(bundle.BundleError, match="too large"):
        bundle.check(bundle.pack(swollen, good.members))


def test_a_bundle_that_is_greedy_only_on_real_input_loses_only_that_answer():
    model = load(allocating_bundle(GIGABYTE, by="load"), isolated=True)
    assert "needs over 96 MiB" in model.act(BUSY).cause
    assert model.act(blank_observation(2, 3)).move == 0


def test_one_that_never_ends_on_real_input_is_stopped_and_tried_again_later(monkeypatch):
    before = children()
    model = load(looping_bundle(1e18, by="load"), isolated=True)
    assert "s of CPU" in model.act(BUSY).cause
    assert model.act(blank_observation(2, 3)).move not in range(len(MOVES))
    assert children() <= before
    later_s = time.monotonic() + 60
    monkeypatch.setattr("dbsched_control.model.runtime.time.monotonic", lambda: later_s)
    assert model.act(blank_observation(2, 3)).move == 0


def test_a_trained_model_answers_the_same_in_isolation_and_leaves_no_process():
    before = children()
    here, apart = OnnxModel(read("hdrl")), OnnxModel(read("hdrl"), isolated=True)
    for observation in (BUSY, blank_observation(1, 0), blank_observation(160, 239)):
        for ours, theirs in zip(here.outputs(observation), apart.outputs(observation), strict=True):
            np.testing.assert_array_equal(ours, theirs, strict=True)
    assert len(children() - before) == 1
    del apart
    gc.collect()
    assert children() <= before
