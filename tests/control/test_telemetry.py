"""A privileged agent must report to nobody."""

import subprocess
import sys

import pytest

RUN_THE_MODEL = "from dbsched_control.model.onnx import load; load('hdrl')"


@pytest.mark.slow
def test_running_the_model_leaves_no_telemetry_files(tmp_path):
    environment = {"HOME": str(tmp_path), "TMPDIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", RUN_THE_MODEL], env=environment, check=True)
    assert not list(tmp_path.iterdir())
