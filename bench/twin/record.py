"""Runs the cases on this machine's kernel, with real PostgreSQL, and adds them to a recording."""

import argparse
import os
import time
from pathlib import Path

from bench.twin import cases
from bench.twin.cases import Figures, Mix, Recording, Static
from dbsched_control.plan import ATTRIBUTES
from testbed.cgroups import Node, Pod
from testbed.harness import Testbed
from testbed.load import TRANSACTION, Load, Pgbench, report, spin
from testbed.machine import describe
from testbed.postgres import Postgres

_SCRIPTS = {"payment": TRANSACTION, "lookup": report(4000)}
_REPORT = report(200_000)
_SETTINGS = {
    "shared_buffers": "512MB",
    "max_parallel_workers_per_gather": 0,
    "autovacuum": "off",
    "jit": "off",
}
_POLICIES = {"other": os.SCHED_OTHER, "batch": os.SCHED_BATCH, "idle": os.SCHED_IDLE}
_WARM_UP_S = 2
_COSTING_S = 5


def record(node: Node, db: Postgres, mix: Mix, static: Static, seconds: int) -> Figures:
    orders, clients = node.pods
    orders.resize(cases.REQUEST_CORES, mix.limit_cores)
    orders.cgroup.set_request(cases.REQUEST_CORES * static.weight_times)
    start = time.time() + _WARM_UP_S
    loads = {"oltp": Load(((_SCRIPTS[mix.script], 1),), cases.CLIENTS, mix.rate_per_s)}
    if mix.reports:
        loads["reports"] = Load(((_REPORT, 1),), mix.reports, user="analyst")
    runs = {
        name: Pgbench(load, db, clients.main, _WARM_UP_S + seconds + 1)
        for name, load in loads.items()
    }
    sessions = {name: _sessions(db, load) for name, load in loads.items()}
    policy, nice, _ = ATTRIBUTES[static.reports_level]
    for pid in sessions.get("reports", ()):
        os.sched_setscheduler(pid, _POLICIES[policy], os.sched_param(0))
        os.setpriority(os.PRIO_PROCESS, pid, nice)
        os.sched_setaffinity(pid, static.reports_cpus or os.sched_getaffinity(0))
    neighbours = [
        node.add_pod(
            f"batch-{index}", cases.REQUEST_CORES, static.neighbour_cap_cores, qos="Burstable"
        )
        for index in range(len(mix.neighbours))
    ]
    for pod, processes in zip(neighbours, mix.neighbours, strict=True):
        spin(pod.main, processes)

    # Whatever else this machine is doing is not in the twin, so let it have next to nothing.
    node.root.set_request(256)
    time.sleep(max(start - time.time(), 0.5))
    start, before = time.time(), _usage_s(sessions, neighbours, clients)
    time.sleep(seconds)
    end, used_s = time.time(), _usage_s(sessions, neighbours, clients)
    node.root.set_request(4)
    seen = {name: run.operations(start, end) for name, run in runs.items()}
    for pod in neighbours:
        node.remove_pod(pod)
    return Figures(
        usage_cores={name: (used_s[name] - before[name]) / (end - start) for name in used_s},
        operations_per_s={name: each.completed / (end - start) for name, each in seen.items()},
        p50_s=seen["oltp"].percentile_s(50),
        p99_s=seen["oltp"].percentile_s(99),
    )


def _sessions(db: Postgres, load: Load) -> list[int]:
    query = f"SELECT pid FROM pg_stat_activity WHERE usename = '{load.user}'"
    for _ in range(50):
        if len(pids := db.sql(query).split()) == load.clients:
            return [int(pid) for pid in pids]
        time.sleep(0.1)
    raise RuntimeError(f"{load.clients} sessions of {load.user} did not connect")


def _usage_s(
    sessions: dict[str, list[int]], neighbours: list[Pod], clients: Pod
) -> dict[str, float]:
    used_s = {
        name: sum(int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) / 1e9 for pid in pids)
        for name, pids in sessions.items()
    }
    if neighbours:
        used_s["neighbours"] = sum(pod.cgroup.usage_s() for pod in neighbours)
    return used_s | {"clients": clients.cgroup.usage_s()}


def main() -> None:
    mixes = cases.CALIBRATION | cases.HELD_OUT
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--out", type=Path, default=cases.RECORDING, help="mixes already there are kept"
    )
    parser.add_argument("--mixes", nargs="+", choices=mixes, default=list(mixes), metavar="MIX")
    parser.add_argument("--seconds", type=int, default=12)
    options = parser.parse_args()
    recording = Recording(machine=describe(), cores=len(os.sched_getaffinity(0)))
    if options.out.exists():
        recording = Recording.model_validate_json(options.out.read_bytes())
    # This process sleeps through each run, but must wake on time. Its children start at nice 0.
    os.sched_setscheduler(0, os.SCHED_OTHER | os.SCHED_RESET_ON_FORK, os.sched_param(0))
    os.setpriority(os.PRIO_PROCESS, 0, -20)
    with Testbed(cpus=None) as bed:
        node = bed.node
        orders = node.add_pod("orders", cases.REQUEST_CORES)
        node.add_pod("clients", cases.CLIENT_REQUEST_CORES, qos="Guaranteed")
        db = bed.postgres(orders, scale=cases.SCALE, settings=_SETTINGS)
        for name in options.mixes:
            if name in recording.runs:
                continue
            mix, schedulers = mixes[name]
            recording.seconds[name] = options.seconds
            if name in cases.HELD_OUT:
                recording.costings[name] = record(node, db, mix, Static(), _COSTING_S)
            recording.runs[name] = {
                label: record(node, db, mix, static, options.seconds)
                for label, static in schedulers.items()
            }
            options.out.write_text(recording.model_dump_json(indent=1) + "\n")
            print(f"Recorded {name}", flush=True)


if __name__ == "__main__":
    main()
