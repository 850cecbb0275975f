"""What the clients take of the node's CPUs."""

import os
import time
from pathlib import Path

import psutil


def clients_s() -> float:
    """The CPU time of this process, and of any program that plays its requests."""
    pids = Path(f"/proc/self/task/{os.getpid()}/children").read_text().split()
    children = [psutil.Process(int(pid)) for pid in pids]
    players = (each.cpu_times() for each in children if each.name() == "sysbench")
    return time.process_time() + sum(each.user + each.system for each in players)
