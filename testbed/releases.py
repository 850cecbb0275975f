"""A release as a user has it: a command and a chart."""

import os
import subprocess
import sys
import sysconfig
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from testbed import tools
from testbed.cluster.kube import run

ROOT = Path(__file__).parents[1]
FIRST = "5186ab1"
"""The commit of 0.1.0."""


@dataclass(frozen=True)
class Release:
    dbsched: Path
    source: Path
    env: dict[str, str]

    @property
    def chart(self) -> Path:
        return self.source / "charts/dbsched"


def checkout() -> Release:
    path = {name: value for name, value in os.environ.items() if name == "PYTHONPATH"}
    return Release(Path(sys.executable).with_name("dbsched"), ROOT, path)


def install(commit: str) -> Release:
    """In a venv of its own. pip fetches only the dependencies that ours lacks."""
    name = f"release-{commit}-{tools.fingerprint(sysconfig.get_path('purelib'))}"
    folder = tools.cached(name, partial(_build, commit))
    return Release(folder / "venv/bin/dbsched", folder / "source", {})


def _build(commit: str, folder: Path) -> None:
    source, venv = folder / "source", folder / "venv"
    source.mkdir()
    known = subprocess.run(["git", "-C", ROOT, "cat-file", "-e", commit], check=False)
    assert known.returncode == 0, f"this clone lacks {commit}; run: git fetch --unshallow"
    run("git", "-C", ROOT, "archive", "--output", folder / "source.tar", commit)
    run("tar", "--extract", "--file", folder / "source.tar", "--directory", source)
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    (packages,) = venv.glob("lib/*/site-packages")
    # A folder named here is not searched for more .pth files, so the checkout stays out of sight.
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    run(venv / "bin/python", "-m", "pip", "install", "--quiet", source, env=env)
    assert (packages / "dbsched_agent").is_dir()
