"""`make demo` tells its story on any host, and leaves nothing behind."""

import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from bench import demo
from testbed.cgroups import Cgroup

pytestmark = pytest.mark.slow


def test_without_cgroups_it_runs_in_the_twin_and_says_so(monkeypatch):
    monkeypatch.setattr(demo, "why_unavailable", lambda: "this system has no cgroups")
    with demo.console.capture() as printed:
        demo.main()
    text = " ".join(printed.get().split())
    assert "simulation, not a real kernel: this system has no cgroups" in text
    assert text.count("OLTP p99") == 3


def test_in_the_twin_enforcing_cuts_violations_in_every_act():
    for shadow, enforced in demo.in_the_twin().values():
        assert enforced.over_slo < shadow.over_slo / 2


def test_ctrl_c_while_it_enforces_leaves_no_process_cgroup_or_file():
    own = Cgroup.own().path
    cgroups_before = set(own.iterdir())
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch).chmod(0o755)
        with subprocess.Popen(
            [sys.executable, "-u", "-m", "bench.demo", "--seconds=1"],
            cwd=Path(demo.__file__).parents[1],
            env=os.environ | {"TMPDIR": scratch},
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        ) as shown:
            assert any("Enforce, p99" in line for line in shown.stdout)
            started = psutil.Process(shown.pid).children(recursive=True)
            cgroups = set(own.iterdir()) - cgroups_before
            os.killpg(shown.pid, signal.SIGINT)
            shown.communicate()
        _, alive = psutil.wait_procs(started, timeout=60)
        assert started
        assert not [process for process in alive if process.status() != psutil.STATUS_ZOMBIE]
        assert cgroups
        assert not any(map(Path.exists, cgroups))
        assert not os.listdir(scratch)
