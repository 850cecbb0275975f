"""Process 1 of a node: `boot.py FOLDER` builds a root file system and runs the node's daemons.

It starts in new namespaces, so its mounts are invisible to the host and end with it. The root is a
tmpfs with the host's /usr read-only. FOLDER holds `boot.json` and the node's /etc.
"""

import ctypes
import json
import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

_CLONE_NEWCGROUP = 0x02000000

# The kubelet sets these for the whole kernel unless they already read as it likes.
_KUBELET_SYSCTLS = {
    "kernel/keys/root_maxbytes": 25_000_000,
    "kernel/keys/root_maxkeys": 1_000_000,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
}


def _mount(source: str | Path, target: Path, *options: str) -> None:
    if not target.exists():
        target.mkdir(parents=True)
    subprocess.run(["mount", *options, source, target], check=True)


def _tmpfs(target: Path) -> None:
    _mount("tmpfs", target, "-t", "tmpfs", "-o", "mode=755")


def _lay_out(root: Path, etc: Path, shared: list[str]) -> None:
    _tmpfs(root)
    _tmpfs(root / "var")
    for folder in ("run", "tmp", "root", "var/lib", "var/log"):
        (root / folder).mkdir()
    for link in ("bin", "sbin", "lib", "lib64"):
        (root / link).symlink_to(f"usr/{link}")
    (root / "var/run").symlink_to("/run")
    shutil.copytree(etc, root / "etc", symlinks=True)
    for folder in ("/usr", *shared):
        _mount(folder, root / folder.lstrip("/"), "-o", "bind,ro")


def _add_devices(dev: Path) -> None:
    _tmpfs(dev)
    harmless = [f"/dev/{name}" for name in ("null", "zero", "full", "random", "urandom", "tty")]
    subprocess.run(["cp", "-a", *harmless, dev], check=True)
    for link, target in {"kmsg": "null", "fd": "/proc/self/fd", "ptmx": "pts/ptmx"}.items():
        (dev / link).symlink_to(target)
    (dev / "shm").mkdir()
    _mount("devpts", dev / "pts", "-t", "devpts", "-o", "newinstance,ptmxmode=666")


def _add_kernel_views(root: Path) -> None:
    """/proc and /sys, through which nothing global can be changed."""
    _mount("proc", root / "proc", "-t", "proc")
    _mount("sysfs", root / "sys", "-t", "sysfs", "-o", "ro")
    sysctls = root / "proc/sys"
    _mount(sysctls, sysctls, "-o", "bind,ro")
    _mount("/proc/sys/net", sysctls / "net", "--bind")  # These belong to the network namespace.
    for name, value in _KUBELET_SYSCTLS.items():
        stand_in = root / "run" / name.replace("/", ".")
        stand_in.write_text(f"{value}\n")
        _mount(stand_in, sysctls / name, "--bind")


def _take_cgroups(root: Path, cgroups: dict[str, str]) -> None:
    """Make the node's cgroups, given by mount point, look like the roots of their hierarchies."""
    for cgroup in cgroups.values():
        Path(cgroup, "cgroup.procs").write_text("0")
    libc = ctypes.CDLL(None, use_errno=True)  # os.unshare arrives in Python 3.12.
    if libc.unshare(_CLONE_NEWCGROUP):
        raise OSError(ctypes.get_errno(), "cannot make a cgroup namespace")

    if unified := cgroups.get("/sys/fs/cgroup"):
        # On v2 a cgroup that hands out controllers may hold no process itself.
        Path(unified, "init").mkdir()
        Path(unified, "init/cgroup.procs").write_text("0")
        controllers = Path(unified, "cgroup.controllers").read_text().split()
        Path(unified, "cgroup.subtree_control").write_text(" ".join(f"+{c}" for c in controllers))
    else:
        _tmpfs(root / "sys/fs/cgroup")
    for mount_point, cgroup in cgroups.items():
        _mount(cgroup, root / mount_point.lstrip("/"), "--bind")


def _main(folder: Path) -> None:
    boot = json.loads((folder / "boot.json").read_text())
    socket.sethostname(boot["name"])
    root = folder / "root"
    _lay_out(root, folder / "etc", boot["shared"])
    _add_devices(root / "dev")
    _add_kernel_views(root)
    _take_cgroups(root, boot["cgroups"])
    logs = {log: open(log, "ab") for log in boot["daemons"]}  # noqa: SIM115

    os.chdir(root)
    subprocess.run(["mount", "--move", ".", "/"], check=True)
    os.chroot(".")
    subprocess.run(["mount", "--make-rshared", "/"], check=True)

    for log, command in boot["daemons"].items():
        subprocess.Popen(command, stdout=logs[log], stderr=logs[log])
        while not os.path.exists(boot["runtime_socket"]):  # The runtime comes first.
            time.sleep(0.05)
    while True:
        os.wait()


if __name__ == "__main__":
    _main(Path(sys.argv[1]))
