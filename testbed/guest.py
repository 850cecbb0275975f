"""Run tests as root on cgroup v2, whatever this host has: `python -m testbed.guest ARGS...`.

A QEMU guest boots Debian's kernel and sees the host's files, this checkout and its virtual
environment included, through an overlay that keeps every write in the guest's memory. It has two
emulated CPUs, about a tenth as fast as the host's, and no way to the internet. So it can install
nothing: ask `tools` for what the tests need before starting it.
"""

import lzma
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from testbed import tools
from testbed.janitor import Janitor

_MODULES = ("virtio_pci", "9pnet_virtio", "9p", "overlay")

# What is slow to emulate: newer CPUs' string copies and five-level page tables, a timer chip in
# place of the TSC, and clearing each page.
_CPU = "Nehalem"
_KERNEL_OPTIONS = "mitigations=off tsc=reliable init_on_alloc=0 norandmaps"

_INIT = """#!/bin/busybox sh
set -e
/bin/busybox --install -s /bin
for module in /modules/*; do insmod $module; done
mkdir /host /memory /guest
share="-t 9p -o trans=virtio,version=9p2000.L,msize=512000"
mount $share,ro,cache=loose host /host
mount -t tmpfs memory /memory
mkdir /memory/upper /memory/work
mount -t overlay -o lowerdir=/host,upperdir=/memory/upper,workdir=/memory/work root /guest
cd /guest
mount -t proc proc proc
mount -t sysfs sys sys
mount -t cgroup2 -o nsdelegate cgroup sys/fs/cgroup
mount -t devtmpfs dev dev
ln -s /proc/self/fd dev/fd
mkdir dev/shm
for folder in dev/shm run; do mount -t tmpfs tmpfs $folder; done
mkdir run/job
mount $share job run/job
ip link set lo up
exec switch_root /guest /bin/sh /run/job/init
"""


def boot(
    janitor: Janitor, job: Path, init: str, devices: Sequence[str] = (), enter: Sequence[str] = ()
) -> subprocess.Popen[bytes]:
    """Start a guest whose process 1 is the shell script `init`.

    It can write to the folder `job`, as /run/job, and its console goes to a file there. `devices`
    are options for QEMU, and `enter` is a command prefix that enters a network namespace.
    """
    tools.apt("busybox-static", "cpio", "kmod", "qemu-system-x86")
    linux = tools.cached(f"guest-{tools.fingerprint(_INIT, *_MODULES)}", _build)
    modules = f"mkdir -p /lib/modules; mount --bind {shlex.quote(str(linux))}/modules /lib/modules"
    (job / "init").write_text(f"export PATH=/usr/sbin:/usr/bin\n{modules}\n{init}")
    share = "local,security_model=none,multidevs=remap"
    return janitor.spawn(
        [
            *enter,
            *("qemu-system-x86_64", "-accel", "tcg,thread=multi", "-cpu", _CPU, "-smp", "2"),
            *("-m", "3G", "-nodefaults", "-display", "none", "-serial", "stdio", "-no-reboot"),
            *("-kernel", linux / "vmlinuz", "-initrd", linux / "initrd"),
            *("-append", f"console=ttyS0 loglevel=0 panic=-1 {_KERNEL_OPTIONS}"),
            *("-virtfs", f"{share},mount_tag=host,path=/,readonly=on"),
            *("-virtfs", f"{share},mount_tag=job,path={job}"),
            *devices,
        ],
        job / "console",
    )


def run_pytest(*arguments: str, timeout_s: float = 600) -> subprocess.CompletedProcess[str]:
    """pytest's exit code and output. A test that the guest has to skip counts as failed."""
    command = [sys.executable, "-m", "pytest", "--color=no", *arguments]
    passed_on = [f"{name}={os.environ[name]}" for name in ("HOME", "PATH")]
    passed_on += ["CI=true", f"DBSCHED_RIG_CACHE={tools.cache_dir()}"]
    init = f"""
        echo +cpu +cpuset +io +memory +pids >/sys/fs/cgroup/cgroup.subtree_control
        cd {shlex.quote(str(Path(__file__).parents[1]))}
        {shlex.join(["env", *passed_on, *command])} </dev/null
        echo $? >/run/job/status
        busybox poweroff -f
    """
    with Janitor() as janitor:
        job = janitor.folder("dbsched-guest-")
        try:
            boot(janitor, job, init).wait(timeout_s)
            status = int((job / "status").read_text())
        except (subprocess.TimeoutExpired, FileNotFoundError) as error:
            console = (job / "console").read_text()
            raise RuntimeError(f"the guest did not finish:\n{console}") from error
        return subprocess.CompletedProcess(command, status, (job / "console").read_text())


def _build(folder: Path) -> None:
    """A kernel, its modules, and an initial file system with those that reach the host's."""
    package, initrd = folder / "package", folder / "files"
    for needed in (package, initrd / "bin", initrd / "modules"):
        needed.mkdir(parents=True)
    tools.unpack("linux-image-amd64", "linux-image", package)
    (kernel,) = package.glob("boot/vmlinuz-*")
    version = kernel.name.removeprefix("vmlinuz-")
    kernel.rename(folder / "vmlinuz")

    base = package if (package / "lib").exists() else package / "usr"
    subprocess.run(["depmod", "--basedir", base, version], check=True)
    steps = subprocess.check_output(
        ["modprobe", "-d", base, "-S", version, "--show-depends", "--all", *_MODULES], text=True
    )
    files = [step.split()[1] for step in steps.splitlines() if step.startswith("insmod")]
    for position, file in enumerate(dict.fromkeys(files)):
        code = Path(file).read_bytes()
        code = lzma.decompress(code) if file.endswith(".xz") else code
        (initrd / f"modules/{position:02}.ko").write_bytes(code)

    shutil.copy("/bin/busybox", initrd / "bin")
    (initrd / "init").write_text(_INIT)
    (initrd / "init").chmod(0o755)
    pack = "find . | cpio --create --format=newc --quiet >../initrd"
    subprocess.run(pack, shell=True, cwd=initrd, check=True)
    (base / "lib/modules").rename(folder / "modules")
    shutil.rmtree(package)
    shutil.rmtree(initrd)


if __name__ == "__main__":
    finished = run_pytest(*sys.argv[1:])
    print(finished.stdout, end="")
    sys.exit(finished.returncode)
