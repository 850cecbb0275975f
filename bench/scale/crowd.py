"""Pods of many small real processes, and a policy that manages them all."""

import subprocess
from pathlib import Path
from typing import Any

from dbsched_api.classes import CLASSES
from testbed.agent import Agent
from testbed.cgroups import Node, Pod
from testbed.harness import policy_entry

WAKE_EVERY_S = 10

# Perl, because ten thousand forks of Python would take several times the memory.
_SLEEPERS = """
    my ($count, $phase, $period) = @ARGV;
    my $index = $count - 1;
    $index-- while $index > 0 && (fork // die "cannot fork: $!");
    $0 = $index % 2 ? "report" : "session";
    close STDOUT;
    select undef, undef, undef, $period * ($index + $phase) / $count;
    select undef, undef, undef, $period while 1;
"""


def policy(mode: str) -> dict[str, Any]:
    """An entry for each class. Half of the processes in an oltp pod are reports."""
    databases = [policy_entry(work_class, "generic", work_class) for work_class in CLASSES]
    databases[0]["rules"] = [{"class": "olap", "threadName": "report"}]
    return {"mode": mode, "databases": databases}


def add_pod(node: Node, number: int) -> Pod:
    """Classes take turns, and every third pod is Guaranteed."""
    labels = {"app": CLASSES[number % len(CLASSES)].value}
    return node.add_pod(f"db-{number}", 1, None if number % 3 else 1, labels=labels)


def populate(pod: Pod, count: int, phase: float) -> None:
    """Start processes that take turns to wake. `phase`, from 0 to 1, staggers pods too."""
    command = ["perl", "-e", _SLEEPERS, str(count), str(phase), str(WAKE_EVERY_S)]
    pod.spawn(command, stdout=subprocess.PIPE)


def fill(node: Node, count: int, processes: int) -> list[Pod]:
    """Add so many pods, and wait until they run so many processes together."""
    pods = [add_pod(node, number) for number in range(count)]
    for number, pod in enumerate(pods):
        populate(pod, processes // count, number / count)
    for pod in pods:
        await_population(pod)
    if (found := sum(len(pod.main.cgroup.tids()) for pod in pods)) != processes:
        raise RuntimeError(f"{found} processes started, not {processes}")
    return pods


def spin(pod: Pod, name: str) -> None:
    pod.spawn(["perl", "-e", "$0 = shift; 1 while 1", name])


def await_population(pod: Pod) -> None:
    for process in pod.main.processes:
        if process.stdout:
            process.stdout.read()


def memory_mib(agent: Agent, field: str) -> float:
    """`VmRSS`, or its peak, `VmHWM`."""
    status = Path(f"/proc/{agent.process.pid}/status").read_text()
    return int(status.partition(f"{field}:")[2].split()[0]) / 1024
