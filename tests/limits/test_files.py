"""Files that are small to store and huge to read. Each command gets little memory and CPU time."""

import gzip
import json
import resource
import subprocess
import sys
import tracemalloc
from pathlib import Path

import pytest
import yaml

from dbsched_api.classes import WorkClass
from dbsched_api.live import read_history
from dbsched_api.trace import read_trace
from dbsched_training.twin.fitting import fit
from tests.operator.builders import policy
from tests.twin.test_fitting import load, trace

pytestmark = pytest.mark.slow

CPU_S = 30
"""Not a measure of speed: ten times what a refusal takes, and far less than a quadratic one."""
POLICY = yaml.safe_dump(policy(), sort_keys=False)
LIST = "apiVersion: v1\nkind: List\nitems:\n"
BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))
MERGES = "a0: &a0 {x: 1}\n" + "".join(
    f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(40)
)
POD = "cores: 2\npods:\n  - like: postgresql\n    workloads: [{like: transactions, load: 0.1}]\n"
FRAME = trace(lambda _: {WorkClass.OLTP: load(1)})[0].model_dump_json().encode() + b"\n"


def named(value):
    return value if isinstance(value, str) and len(value) < 50 else ""


def refusal(*arguments, memory_mib=1500):
    def confine():
        resource.setrlimit(resource.RLIMIT_CPU, (CPU_S, CPU_S))
        resource.setrlimit(resource.RLIMIT_DATA, (memory_mib << 20,) * 2)

    command = [Path(sys.executable).with_name("dbsched"), *arguments]
    done = subprocess.run(command, capture_output=True, text=True, preexec_fn=confine)
    assert done.returncode == 1, done.stderr[-2000:]
    assert "Traceback" not in done.stderr
    assert len(done.stderr) < 20_000
    return done.stderr


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (LIST + "- {kind: a}\n" * 35_000, "has no SchedulingPolicy"),
        (LIST + "- {a: 1}\n" * 47_000, "not checked from here on"),
        (POLICY + "".join(f"  key{n}: 1\n" for n in range(20_000)), "19,980 more errors"),
        ("---\n{}\n" * 300_000, "the limit is 200,000 values"),
        (BOMB, "the limit is 200,000 values"),
        (MERGES, "the limit is 200,000 values"),
        (f"a: &a {'x' * 1_000_000}\nb: [{'*a,' * 10_000}]", "the limit is 4 MiB"),
        ("[" * 1_000_000, "not valid YAML"),
        ("a: " + "1:" * 1_000_000 + "1", "may have 400 digits"),
        (POLICY.replace("mode: Enforce", f"mode: {'ab' * 1_000_000}"), "spec.mode"),
        (POLICY + f"  ? {'ab' * 1_000_000}\n  : 1\n", "spec.abab"),
        (POLICY.replace("name: databases", f"name: {'ab' * 1_000_000}"), "metadata.name"),
    ],
    ids=named,
)
def test_a_policy_file_is_refused_with_the_cause(tmp_path, text, cause):
    (file := tmp_path / "policy.yaml").write_text(text)
    assert cause in refusal("validate", file, memory_mib=400)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (POD + BOMB, "the limit is 200,000 values"),
        (POD + "more: " + "[{copies: 200, more: " * 5 + "1" + "}]" * 5, "with copies expanded"),
        (POD + "duration_s: 1000000000", "duration_s"),
        (POD + "    idle_sessions: 19000\nduration_s: 86400", "processes is more than"),
        (POD + "duration_s: 86400\nkernel: {slice_s: 0.0001}", "slices: shorten duration_s"),
        (POD.replace("0.1", "900, cpu_s: 0.1, steps: 1000, workers: 2"), "CPU bursts"),
    ],
    ids=named,
)
def test_a_scenario_is_refused_with_the_cause(tmp_path, text, cause):
    (file := tmp_path / "shop.yaml").write_text(text)
    assert cause in refusal("evaluate", "--model=rules", "--scenario", file)


@pytest.mark.parametrize(
    "command",
    [["validate"], ["evaluate", "--model=rules", "--scenario"]],
    ids=["policy", "scenario"],
)
def test_a_file_with_no_end_is_refused(command):
    assert "the limit is 4 MiB" in refusal(*command, "/dev/zero")


@pytest.mark.parametrize(
    ("unit", "cause"),
    [
        (b"0", "line 1: over the limit of 2 MiB"),
        (b"\n", "the limits are 150,000 lines"),
        (FRAME, "the limits are 150,000 lines"),
        (FRAME.rstrip() + b" " * 500_000 + b"\n", "it has 1 frames"),
    ],
    ids=named,
)
def test_a_trace_that_unzips_to_500_mb_is_refused(tmp_path, unit, cause):
    megabyte = gzip.compress(unit * (1_000_000 // len(unit)))
    (file := tmp_path / "node.trace").write_bytes(megabyte * 500)
    assert cause in refusal("adapt", file, "--out", tmp_path / "m.bundle", memory_mib=600)


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_a_long_trace_is_fitted_without_being_held():
    frames = trace(lambda at: dict.fromkeys(WorkClass, load(0.1 + at / 10_000)), count=5000)
    lines = "".join(f"{frame.model_dump_json()}\n" for frame in frames).encode()
    packed, expected = gzip.compress(lines), fit(frames)
    assert fit(read_trace(packed)) == expected
    assert peak_bytes(lambda: fit(read_trace(packed))) < len(lines) / 2


def test_a_history_is_refused_at_its_first_bad_item():
    start = {"start": "2026-01-01T00:00:00Z", "durationS": 60, "cores": 2, "busyCores": 1}
    line = json.dumps(start | {"revision": None, "databases": [{}] * 400_000})
    with pytest.raises(ValueError, match=r"line 1: databases\.0\.database"):
        read_history(gzip.compress(line.encode()))
