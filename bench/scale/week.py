"""python -m bench.scale.week: `explain` and `report` on a real node with a week of 50 pods.

The records are made up, and put in its agent's state folder. It needs root, and a few minutes.
"""

import gzip
import random
import shutil
import subprocess
import time
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from dbsched_agent.state import StateDir
from dbsched_agent.telemetry.periods.store import Store
from dbsched_api.live import Interval, Record
from dbsched_api.periods import LONGEST_PERIOD_S, Period, Symptom
from dbsched_api.trace import ClassLoad, Frame
from testbed.agent import DBSCHED
from testbed.cluster.kube import eventually
from testbed.cluster.local import local_cluster
from testbed.cluster.release import Release
from testbed.harness import policy_entry

PODS = 50
WEEK_S = 7 * 24 * 3600
SEGMENT_S = 3 * 3600
SLOW_SHARE = 0.1
"""Of periods: about fourteen incidents a day in each pod."""
COMMANDS = (
    ("explain", "default/db-7", "--since=30m"),
    ("explain", "default/db-7", "--since=7d"),
    ("report", "--since=7d"),
    ("doctor",),
)


def period(number: int, start_s: float, chance: random.Random) -> Period:
    def some(most: float) -> float:
        return round(chance.uniform(0, most), 3)

    def who() -> dict[str, Any]:
        tags = {"route": f"/page/{chance.randrange(40)}"}
        return {
            "user": "app",
            "application": "web",
            "shape": str(chance.getrandbits(63)),
            "tags": tags,
        }

    symptom = chance.choice(list(Symptom)) if chance.random() < SLOW_SHARE else None
    split = {f"{name}_s": some(9) for name in ("cpu", "run_queue", "throttled", "lock", "other")}
    work = {
        "usage_cores": some(2),
        "wait_cores": some(1),
        "operations": some(9e4),
        "late": some(90),
    }
    work |= {"p99_s": some(1), "slo_s": 0.05}
    used = {"runs": 9, "late": 1, "late_s": some(1), "regressed_from_s": None, "pooled": True}
    held = {"pid": 42, "idle": False, "held_s": 9, "waiters": 5}
    others = (f"team/job-{each}" for each in chance.sample(range(30), 3))
    return Period.model_validate(
        {
            "pod": f"default/db-{number}",
            "database": f"db-{number}",
            "role": "primary",
            "start": start_s,
            "duration_s": 30 if symptom else LONGEST_PERIOD_S,
            "watched": True,
            "enforced": False,
            "slow": symptom and "oltp",
            "symptom": symptom,
            "cores": 32,
            "busy_cores": 20 + some(12),
            "pods_cores": 20,
            "limit_cores": None,
            "throttled_share": 0,
            "classes": {
                each: work | {"time": split, "late_time": split} for each in ("oltp", "olap")
            },
            "neighbours": [
                {"pod": each, "usage_cores": some(4), "request_cores": 1, "database": None}
                for each in others
            ],
            "shapes": [
                {"who": who(), "work_class": "olap", "cpu_s": some(90), **used} for _ in "123"
            ],
            "holders": [{"who": who(), **held}] if symptom is Symptom.LOCK else [],
            "waits": {"IO:WalSync": some(9)},
        }
    )


def minute(start_s: float, chance: random.Random) -> Interval:
    def work() -> dict[str, float]:
        names = ("running_s", "cpu_wait_s", "lock_wait_s", "io_wait_s", "violations", "worst_p99_s")
        return {each: chance.randrange(9) for each in names} | {"operations": 9e4, "slo_s": 0.05}

    whole = {"enforced_s": 0, "throttled_s": 0, "limit_bound_s": 0, "would_change_s": 30}
    databases = [
        {"database": f"db-{number}", **whole, "classes": {"oltp": work(), "olap": work()}}
        for number in range(PODS)
    ]
    span = {"start": datetime.fromtimestamp(start_s, UTC), "duration_s": 60, "revision": None}
    return Interval.model_validate({**span, "cores": 32, "busy_cores": 20, "databases": databases})


def frame(start_s: float, chance: random.Random) -> Frame:
    """Enforced and with room to spare, which gives the twin most to do."""

    def work(cores: float, cpu_s: float, slo_s: float) -> ClassLoad:
        cores = round(cores * chance.uniform(0.7, 1.3), 3)
        return ClassLoad(
            tasks=8,
            usage_cores=cores,
            wait_cores=cores / 20,
            peak_demand_cores=2 * cores,
            lock_waiters=0,
            io_waiters=0,
            operations_per_s=cores / cpu_s,
            mean_s=cpu_s,
            p99_s=4 * cpu_s,
            slo_s=slo_s,
        )

    same = {"engine": "postgresql", "work_class": "oltp", "tier": "Burstable", "enforced": True}
    sizes = {"request_cores": 0.5, "limit_cores": None, "throttled_share": 0}
    pods = [
        {"id": f"{number:08x}", "database": f"db-{number}", **same, **sizes}
        | {"classes": {"oltp": work(0.25, 0.001, 0.05), "olap": work(0.1, 0.1, 5)}}
        for number in range(PODS)
    ]
    span = {"time_s": start_s, "duration_s": 10}
    return Frame.model_validate({**span, "cores": 32, "busy_cores": 0.35 * PODS, "pods": pods})


def fill(state: StateDir) -> None:
    chance, store, now_s = random.Random(1), Store(state.periods), time.time()
    for number in range(PODS):
        periods = [period(number, now_s - WEEK_S, chance)]
        while periods[-1].end_s < now_s:
            periods.append(period(number, periods[-1].end_s, chance))
        store.write(periods)
    store.close()
    archive(state.history, now_s - WEEK_S, now_s, 60, partial(minute, chance=chance))
    archive(state.trace, now_s - SEGMENT_S, now_s, 10, partial(frame, chance=chance))


def archive(
    folder: Path, since_s: float, until_s: float, every_s: int, record: Callable[[int], Record]
) -> None:
    folder.mkdir()
    for end_s in range(int(since_s) + SEGMENT_S, int(until_s) + 1, SEGMENT_S):
        lines = (
            record(each).model_dump_json() for each in range(end_s - SEGMENT_S, end_s, every_s)
        )
        segment = gzip.compress("".join(f"{each}\n" for each in lines).encode(), compresslevel=4)
        (folder / f"{end_s:012d}.jsonl.gz").write_bytes(segment)


def main() -> None:
    with local_cluster() as cluster, TemporaryDirectory() as folder:
        # SQLite cannot open a file through /proc, which is the way into the node.
        fill(state := StateDir(Path(folder)))
        shutil.copytree(folder, cluster.nodes["node1"].image_store.with_name("dbsched"))
        sizes = (
            state.periods.stat().st_size,
            sum(f.stat().st_size for f in state.history.iterdir()),
        )
        print("periods {:.0f} MiB, history {:.0f} MiB".format(*(each / 2**20 for each in sizes)))
        Release(cluster).install()
        entries = [policy_entry(f"db-{number}", "generic", "oltp") for number in range(PODS)]
        policy = {"apiVersion": "dbsched.io/v1alpha1", "kind": "SchedulingPolicy"}
        cluster.apply(policy | {"metadata": {"name": "week"}, "spec": {"databases": entries}})

        def run(*arguments: str) -> subprocess.CompletedProcess[bytes]:
            return subprocess.run([DBSCHED, *arguments], env=cluster.env, capture_output=True)

        eventually(lambda: not run("top", "--once").returncode, "the agent", 300)
        Path("runs").mkdir(exist_ok=True)
        for command in COMMANDS:
            times_s = []
            for _ in range(3):
                began_s = time.monotonic()
                done = run(*command)
                times_s.append(time.monotonic() - began_s)
                assert done.stdout, done.stderr
            Path("runs", f"week-{command[0]}.txt").write_bytes(done.stdout)
            print(f"{' '.join(command)}: {min(times_s):.1f} to {max(times_s):.1f} s")


if __name__ == "__main__":
    main()
