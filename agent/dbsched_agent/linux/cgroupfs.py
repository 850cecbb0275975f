"""The files of a cgroup, and the one place that knows v1's from v2's.

A setting is handled as text, in v2's format on either version: a weight is `100`, a quota is
`max 100000` or `50000 100000`, and a cpuset is `0-3,8`.
"""

import math
import os
from collections.abc import Callable, Iterable
from typing import NamedTuple

Read = Callable[[str], bytes]


class Version(NamedTuple):
    """File names, and the rules that differ."""

    name: str
    weight: str
    quota: str
    burst: str
    usage: str
    threads: str
    effective_cpus: str
    weight_range: tuple[int, int]
    nests_quotas: bool
    """Whether the kernel refuses a quota above an ancestor's, or below a descendant's."""


V1 = Version(
    name="v1",
    weight="cpu.shares",
    quota="cpu.cfs_quota_us",
    burst="cpu.cfs_burst_us",
    usage="cpuacct.usage",
    threads="tasks",
    effective_cpus="cpuset.effective_cpus",
    weight_range=(2, 262_144),
    nests_quotas=True,
)
V2 = Version(
    name="v2",
    weight="cpu.weight",
    quota="cpu.max",
    burst="cpu.max.burst",
    usage="cpu.stat",
    threads="cgroup.threads",
    effective_cpus="cpuset.cpus.effective",
    weight_range=(1, 10_000),
    nests_quotas=False,
)
CPUSET = "cpuset.cpus"
ONLINE_CPUS = "/sys/devices/system/cpu/online"
CONMON = "crio-conmon-"
"""CRI-O's monitor of a container has a cgroup beside it, with the default weight."""
MIN_QUOTA_US = 1000


def read(path: str) -> bytes:
    """A whole file. A long list of threads comes a page at a time."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return b"".join(iter(lambda: os.read(descriptor, 65536), b""))
    finally:
        os.close(descriptor)


def read_setting(path: str, read: Read = read) -> str:
    text = read(path).decode().strip()
    if not path.endswith(V1.quota):
        return text
    period = read(path.removesuffix(V1.quota) + "cpu.cfs_period_us").decode().strip()
    return f"{'max' if text == '-1' else text} {period}"


def format_setting(path: str, setting: str) -> str:
    """What to write to a file for it to hold a setting. A quota's period is never changed."""
    if path.endswith((V1.quota, V2.quota)):
        quota = setting.split()[0]
        return "-1" if quota == "max" and path.endswith(V1.quota) else quota
    # The kernel never sees a write of no bytes.
    return setting or "\n"


def quota_cores(setting: str) -> float:
    """Infinite where there is no limit."""
    quota, period = setting.split()
    return math.inf if quota == "max" else int(quota) / int(period)


def read_flag(path: str) -> int:
    """A number that is 0 on a kernel too old to have the file."""
    try:
        return int(read(path))
    except FileNotFoundError:
        return 0


def usage_ns(content: bytes) -> int:
    """From the file that `Version.usage` names."""
    words = content.split(None, 2)
    return int(words[1]) * 1000 if words[0] == b"usage_usec" else int(words[0])


def periods(stat: bytes) -> tuple[int, int]:
    """From `cpu.stat`: the quota periods that have passed, and how many were throttled."""
    words = stat.split()
    counts = dict(zip(words[::2], words[1::2], strict=False))
    return int(counts.get(b"nr_periods", 0)), int(counts.get(b"nr_throttled", 0))


def memory_by_numa_node(stat: bytes) -> dict[int, int]:
    """From `memory.numa_stat`, in a unit that differs between versions."""
    amounts: dict[int, int] = {}
    for kind, *cells in map(str.split, stat.decode().splitlines()):
        if kind.partition("=")[0] in ("anon", "file"):
            for node, _, amount in (cell.partition("=") for cell in cells):
                amounts[int(node[1:])] = amounts.get(int(node[1:]), 0) + int(amount)
    return amounts


def parse_cpus(text: str) -> tuple[int, ...]:
    spans = (span.split("-") for span in text.strip().split(",") if span)
    return tuple(cpu for span in spans for cpu in range(int(span[0]), int(span[-1]) + 1))


def format_cpus(cpus: Iterable[int]) -> str:
    """As the kernel would read it back."""
    spans: list[list[int]] = []
    for cpu in sorted(set(cpus)):
        if spans and spans[-1][1] == cpu - 1:
            spans[-1][1] = cpu
        else:
            spans.append([cpu, cpu])
    return ",".join(str(first) if first == last else f"{first}-{last}" for first, last in spans)


def children(folder: str) -> list[str]:
    """The cgroups directly below one; none if it has gone."""
    try:
        # A folder has two links more than it has subfolders, and most cgroups have none.
        if os.stat(folder).st_nlink == 2:
            return []
        with os.scandir(folder) as entries:
            return sorted(entry.path for entry in entries if entry.is_dir(follow_symlinks=False))
    except OSError:
        return []


def subtree(folder: str) -> list[str]:
    """A cgroup and all below it, each before its children."""
    folders = [folder]
    for each in folders:
        folders.extend(children(each))
    return folders


def list_threads(thread_list: str) -> bytes:
    """The ids in one cgroup's list of threads and in those of all cgroups below it."""
    top, name = os.path.split(thread_list)
    lists = []
    for folder in subtree(top):
        try:
            lists.append(read(f"{folder}/{name}"))
        except OSError:
            continue
    return b"\n".join(lists)


def child_weights(weight_path: str) -> tuple[int, ...]:
    """The weights of a pod's containers, but for those that request nothing, as `pause` does."""
    folder, name = os.path.split(weight_path)
    weights = []
    for child in children(folder):
        if os.path.basename(child).startswith(CONMON):
            continue
        try:
            weights.append(int(read(f"{child}/{name}")))
        except (OSError, ValueError):
            continue
    least = (V1 if name == V1.weight else V2).weight_range[0]
    return tuple(sorted(weight for weight in weights if weight > least))


def adds_up(weight_path: str, containers: tuple[int, ...], weight: int) -> bool:
    """Whether the kubelet could have given this weight to a pod whose containers have these."""
    if abs(sum(containers) - weight) <= len(containers):
        return True
    if weight_path.endswith(V1.weight):
        return False
    # Newer runtimes map shares to a container's weight along a parabola in log space, which is
    # inverted here. The kubelet maps them to a pod's along a line.
    shares = sum(
        2 ** (math.sqrt(62.5**2 + 612 * math.log10(each) + 126) - 62.5) for each in containers
    )
    return abs(1 + (shares - 2) * 9999 / 262_142 - weight) <= 1 + 0.02 * weight


def inherited_cpus(cpuset_path: str) -> str:
    """What an empty cpuset stands for. Only v2 allows one."""
    return read_setting(f"{cpuset_path.rsplit('/', 2)[0]}/{V2.effective_cpus}")
