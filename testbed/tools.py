"""Programs that the tests, the demo and the benchmarks need, installed on first use.

conda-forge packages go into a cache outside the checkout, Debian packages onto the host. Any
number of processes may ask at once. `python -m testbed.tools NAME...` prints programs' paths.
"""

import asyncio
import contextlib
import fcntl
import hashlib
import os
import re
import shutil
import subprocess
import sys
import unittest
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import rattler
from rattler.exceptions import SolverError

KUBERNETES = "1.34.3"

_KUBERNETES_SERVER = (f"kubernetes-server=={KUBERNETES}", "etcd")
_KUBERNETES_NODE = (f"kubernetes-node=={KUBERNETES}",)
_CONDA_PROGRAMS = {
    "actionlint": ("actionlint", "shellcheck"),
    "coredns": ("coredns",),
    "etcd": _KUBERNETES_SERVER,
    "helm": ("kubernetes-helm",),
    "kube-apiserver": _KUBERNETES_SERVER,
    "kube-controller-manager": _KUBERNETES_SERVER,
    "kube-proxy": _KUBERNETES_NODE,
    "kube-scheduler": _KUBERNETES_SERVER,
    "kubectl": (f"kubernetes-client=={KUBERNETES}",),
    "kubelet": _KUBERNETES_NODE,
    "prometheus": ("prometheus",),
}
_POSTGRES = {15: ("postgresql 15.*",), 18: ("postgresql 18.*", "pgvector")}

# Debian's documented veto on starting services from package scripts.
_SERVICE_POLICY = Path("/usr/sbin/policy-rc.d")


class Unavailable(unittest.SkipTest):
    """This host cannot do that. pytest reports it as a skip, with the message as its reason."""


def require_root(purpose: str) -> None:
    if sys.platform != "linux" or os.geteuid() != 0:
        raise Unavailable(f"{purpose} needs root on Linux")


def program(name: str) -> Path:
    """The path of a program such as `kubectl`, `helm` or `promtool`."""
    if name == "promtool":  # Not on conda-forge. Newer Debians split it from the server's package.
        return cached(name, lambda folder: unpack("prometheus", name, folder)) / "usr/bin" / name
    return conda(*_CONDA_PROGRAMS[name]) / "bin" / name


def postgres(major: int = 18) -> Path:
    """The folder of `postgres`, `initdb`, `psql` and `pgbench`. Version 18 has pgvector."""
    return conda(*_POSTGRES[major]) / "bin"


def conda(*specs: str) -> Path:
    """The prefix of an environment with these conda-forge packages. Every user may run it."""

    async def install(prefix: Path) -> None:
        try:
            records = await rattler.solve(
                ["conda-forge"],
                specs,
                gateway=rattler.Gateway(cache_dir=cache_dir() / "repodata"),
                virtual_packages=rattler.VirtualPackage.detect(),
            )
        except SolverError as error:
            raise Unavailable(f"conda-forge has no {specs[0]} for this host: {error}") from error
        await rattler.install(
            records, prefix, cache_dir=cache_dir() / "packages", show_progress=False
        )

    def build(prefix: Path) -> None:
        print(f"Installing {', '.join(specs)} from conda-forge", file=sys.stderr)
        with ThreadPoolExecutor(1) as pool:  # The caller's thread may already run an event loop.
            pool.submit(asyncio.run, install(prefix)).result()

    return cached(f"conda-{fingerprint(*specs)}", build)


def pypi(requirement: str, prepare: Callable[[Path], None]) -> Path:
    """A folder with one package from PyPI and none of its dependencies, once `prepare` has run."""

    def build(folder: Path) -> None:
        print(f"Installing {requirement} from PyPI", file=sys.stderr)
        options = "--quiet", "--no-deps", "--only-binary=:all:", f"--target={folder}"
        subprocess.run([sys.executable, "-m", "pip", "install", *options, requirement], check=True)
        prepare(folder)

    return cached(f"pypi-{fingerprint(requirement)}", build)


def apt(*packages: str) -> None:
    """Install those of these Debian packages that are missing, and start no service."""
    _require_debian(*packages)
    if not _missing(packages):
        return
    with locked("apt"):
        if missing := _missing(packages):
            require_root(f"installing {', '.join(missing)}")
            print(f"Installing {', '.join(missing)} with apt", file=sys.stderr)
            with _no_services():
                _apt_get("update")
                _apt_get("install", "--no-install-recommends", *missing)


def unpack(package: str, part: str, folder: Path) -> None:
    """Unpack a Debian package, and those of its dependencies named `part`*, without installing."""
    _require_debian(package)
    require_root(f"downloading {package}")
    with locked("apt"):
        _apt_get("update")
    found = subprocess.run(["apt-cache", "depends", package], capture_output=True, text=True)
    if not found.stdout:
        raise Unavailable(f"this host's apt has no package {package}")
    parts = re.findall(rf"Depends: ({re.escape(part)}\S*)", found.stdout)
    download = ["apt-get", "-qq", "-o", "APT::Sandbox::User=root", "download", package, *parts]
    subprocess.run(download, cwd=folder, check=True)
    for archive in folder.glob("*.deb"):
        subprocess.run(["dpkg", "--extract", archive, folder], check=True)
        archive.unlink()


def cache_dir() -> Path:
    """Root's cache is not in its home, which the user that PostgreSQL runs as cannot enter."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    default = (Path("/var/cache") if os.geteuid() == 0 else home) / "dbsched-rig"
    folder = Path(os.environ.get("DBSCHED_RIG_CACHE") or default)
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def cached(name: str, build: Callable[[Path], None]) -> Path:
    """A folder in the cache that `build` has filled once. An interrupted build starts afresh."""
    folder = cache_dir() / name
    complete = cache_dir() / f"{name}.complete"
    with locked(name):
        if not (complete.exists() and folder.exists()):
            complete.unlink(missing_ok=True)
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            build(folder)
            complete.touch()
    return folder


def fingerprint(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:12]


@contextlib.contextmanager
def locked(name: str) -> Iterator[None]:
    """Exclude every other process of this host that asks for the same name."""
    with (cache_dir() / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _require_debian(*packages: str) -> None:
    if not shutil.which("dpkg-query"):
        raise Unavailable(f"needs Debian or Ubuntu, for {', '.join(packages)}")


def _missing(packages: tuple[str, ...]) -> list[str]:
    states = subprocess.run(
        ["dpkg-query", "--show", "--showformat=${Package} ${db:Status-Status}\n", *packages],
        capture_output=True,
        text=True,
        check=False,
    ).stdout.splitlines()
    return [package for package in packages if f"{package} installed" not in states]


def _apt_get(*arguments: str) -> None:
    subprocess.run(
        ["apt-get", "--yes", "-qq", "-o", "DPkg::Lock::Timeout=300", *arguments],
        env=os.environ | {"DEBIAN_FRONTEND": "noninteractive"},
        stdout=subprocess.DEVNULL,
        check=True,
    )


@contextlib.contextmanager
def _no_services() -> Iterator[None]:
    with contextlib.ExitStack() as undo:
        if not _SERVICE_POLICY.exists():  # An administrator's own policy stays in charge.
            undo.callback(_SERVICE_POLICY.unlink)
            _SERVICE_POLICY.write_text("#!/bin/sh\nexit 101\n")
            _SERVICE_POLICY.chmod(0o755)
        yield


if __name__ == "__main__":
    for wanted in sys.argv[1:]:
        print(program(wanted))
