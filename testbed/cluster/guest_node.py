"""A node as most are, in the QEMU guest: systemd is process 1, and manages cgroup v2 for the
kubelet and containerd.

It is slow, so its images come unpacked, on a disk, and systemd knows only the units of a node.
"""

import shlex
from pathlib import Path

from testbed import guest, tools
from testbed.cluster import daemons, network
from testbed.cluster.control_plane import ControlPlane
from testbed.cluster.kube import run
from testbed.janitor import Janitor

_PACKAGES = ("dbus", "e2fsprogs", "systemd")
_BUS = ["dbus-daemon", "--system", "--address=systemd:", "--nofork", "--nopidfile"]

_INIT = """
set -e
cp -a /run/job/etc /run/etc
mount --bind /run/etc /etc
modprobe --all virtio_net virtio_blk crc32c_generic ext4
for folder in /var/lib /var/log /lib/systemd/system /lib/systemd/system-generators; do
    mount -t tmpfs tmpfs $folder
done
rm -f /.dockerenv  # If the host is a container, systemd must not take the guest for one.
mkdir /var/lib/containerd
mount -t ext4 -o noatime /dev/vda /var/lib/containerd
ip -batch /run/job/network
echo 1 >/proc/sys/net/ipv4/ip_forward
# No reservations: they hold an agent to a quarter of a CPU, here a fortieth of a real one.
echo 1000000 >/proc/sys/kernel/sched_deadline_period_min_us
exec /lib/systemd/systemd --unit=node.target --log-target=console
"""


class GuestNode:
    def __init__(
        self, janitor: Janitor, plane: ControlPlane, lan: network.Network, number: int, store: Path
    ) -> None:
        """`store` is the folder of a containerd that has the images."""
        tools.apt(*_PACKAGES)
        self.name = f"node{number}"
        self._job = job = plane.scratch / self.name
        daemons.write_etc(job / "etc", plane, number, "systemd")
        _write_units(job / "etc/systemd/system", daemons.commands(plane, number))
        (job / "network").write_text("\n".join(network.node_setup(number)) + "\n")
        run("mkfs.ext4", "-O", "^has_journal", "-d", store, job / "disk", "8G")
        devices = (
            *("-drive", f"file={job / 'disk'},format=raw,if=virtio,cache=unsafe"),
            *("-netdev", f"tap,id=lan,ifname={lan.attach_guest(number)},script=no,downscript=no"),
            *("-device", "virtio-net-pci,netdev=lan,romfile="),
        )
        self._qemu = guest.boot(janitor, job, _INIT, devices, lan.endpoint.enter)

    def is_up(self) -> bool:
        """Whether systemd has started the kubelet. Raises if the guest has stopped."""
        if self._qemu.poll() is not None:
            raise RuntimeError(f"{self.name} did not boot:\n{(self._job / 'console').read_text()}")
        return (self._job / "kubelet.log").exists()


def _write_units(folder: Path, commands: list[list[str]]) -> None:
    """Without their default dependencies, since there is no early boot to wait for."""
    runtime, *clients = commands
    units = {
        "dbus.socket": "[Socket]\nListenStream=/run/dbus/system_bus_socket",
        "dbus.service": f"Requires=dbus.socket\nAfter=dbus.socket\n{_service(_BUS)}",
        "containerd.service": f"After=dbus.service\n{_service(runtime)}\n"
        "Type=notify\nDelegate=yes\nKillMode=process",
    }
    for command in clients:
        units[f"{Path(command[0]).name}.service"] = f"After=containerd.service\n{_service(command)}"
    units["node.target"] = f"Wants={' '.join(units)}"
    folder.mkdir(parents=True)
    for name, text in units.items():
        (folder / name).write_text(f"[Unit]\nDefaultDependencies=no\n{text}\n")


def _service(command: list[str]) -> str:
    log = f"/run/job/{Path(command[0]).name}.log"
    return f"[Service]\nExecStart={shlex.join(command)}\nStandardOutput=append:{log}"
