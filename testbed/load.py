"""Load for the rig, and what its clients saw.

Open-loop load is timed from each operation's intended start, so a queue in front of the database
counts. An operation that never got to start counts as over any SLO.
"""

import os
import signal
import subprocess
import tempfile
import time
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from testbed.cgroups import Container
from testbed.postgres import Postgres

TRANSACTION = """
\\set aid random(1, 100000 * :scale)
\\set tid random(1, 10 * :scale)
\\set bid random(1, :scale)
\\set delta random(-500, 500)
BEGIN;
UPDATE pgbench_accounts SET abalance = abalance + :delta WHERE aid = :aid;
UPDATE pgbench_tellers SET tbalance = tbalance + :delta WHERE tid = :tid;
UPDATE pgbench_branches SET bbalance = bbalance + :delta WHERE bid = :bid;
INSERT INTO pgbench_history VALUES (:tid, :bid, :aid, :delta, now());
COMMIT;
"""
"""A payment: three updates and an insert, on pgbench's tables."""
LOOKUP = """
\\set aid random(1, 100000 * :scale)
SELECT abalance FROM pgbench_accounts WHERE aid = :aid;
"""


def report(rows: int) -> str:
    """A read-only query over this many accounts. Each 100,000 cost some tens of milliseconds."""
    return f"""
\\set first random(1, 100000 * :scale - {rows})
SELECT count(DISTINCT aid % 997), avg(abalance), stddev(abalance) FROM pgbench_accounts
WHERE aid BETWEEN :first AND :first + {rows};
"""


@dataclass(frozen=True)
class Load:
    """One run of pgbench. Only operations of the first script are measured."""

    scripts: tuple[tuple[str, int], ...]
    """Each with its weight."""
    clients: int
    rate_per_s: float | None = None
    """Poisson arrivals; without a rate each client starts again as soon as it is done."""
    user: str = "app"
    application: str = "shop"
    seed: int | None = None
    """Two runs with one seed have the same arrivals."""


@dataclass(frozen=True)
class Operations:
    """The operations that were due to start within a window."""

    latency_s: NDArray[np.float64]
    """For one that is unfinished, its age when the client gave up."""
    unfinished: int
    completed: int
    """How many operations ended within the window, whenever they began."""

    def percentile_s(self, percent: float) -> float:
        return float(np.percentile(self.latency_s, percent))

    def share_over(self, slo_s: float) -> float:
        finished = self.latency_s[: len(self.latency_s) - self.unfinished]
        return (int((finished > slo_s).sum()) + self.unfinished) / len(self.latency_s)


class Pgbench:
    """Starts at once, in `client`, and ends by itself after `duration_s`."""

    def __init__(
        self, load: Load, db: Postgres, client: Container, duration_s: int, port: int | None = None
    ) -> None:
        self._load, self._ends_at = load, time.time() + duration_s
        self._folder = Path(tempfile.mkdtemp(dir=db.folder))
        scale = db.sql("SELECT count(*) FROM pgbench_branches")
        options = ["--no-vacuum", "--log", f"--log-prefix={self._folder}/log", f"--scale={scale}"]
        options += [f"--client={load.clients}", f"--time={duration_s}"]
        options += [f"--rate={load.rate_per_s}"] if load.rate_per_s else []
        options += [] if load.seed is None else [f"--random-seed={load.seed}"]
        for index, (text, weight) in enumerate(load.scripts):
            (self._folder / f"{index}.sql").write_text(text)
            options.append(f"--file={self._folder}/{index}.sql@{weight}")
        self._process = client.spawn(
            [db.bin / "pgbench", *options, db.url(load.user, port=port)],
            env=os.environ | {"PGAPPNAME": load.application},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
        )

    def finish(self) -> None:
        """End the run now. pgbench takes the signal for its own timer's, and writes its log out."""
        self._process.send_signal(signal.SIGALRM)

    def operations(self, start: float, end: float) -> Operations:
        """Wait for the run to end, and read the part between two Unix times."""
        return read_log(self._log, start, end, self._load.rate_per_s, self._ends_at)

    def served(self, start: float, end: float) -> Operations:
        """Those that ended between two Unix times, without their time in the client's queue."""
        latency_us, seconds, microseconds, lag_us = np.loadtxt(self._log, usecols=(2, 4, 5, 6)).T
        ended = seconds + microseconds / 1e6
        within = (ended >= start) & (ended < end)
        return Operations((latency_us - lag_us)[within] / 1e6, 0, int(within.sum()))

    def endings(self) -> NDArray[np.float64]:
        """Wait for the run to end, and give the Unix time at which each operation did, in order."""
        return np.sort(np.loadtxt(self._log, usecols=(4, 5)) @ (1, 1e-6))

    @cached_property
    def _log(self) -> Path:
        _, errors = self._process.communicate()
        if self._process.returncode:
            raise RuntimeError(f"pgbench failed: {errors}")
        [log] = self._folder.glob("log.*")
        return log


def read_log(
    log: Path, start: float, end: float, rate_per_s: float | None, gave_up_at: float
) -> Operations:
    """Read pgbench's log, in which latency already runs from the intended start."""
    rows = [line.split()[2:6] for line in log.read_text().splitlines()]
    if not rate_per_s:
        # A deadlock's victim has no latency in the log. In a closed loop it only costs throughput.
        rows = [row for row in rows if row[0] != "failed"]
    latency_us, script, seconds, microseconds = np.array(rows, np.float64).reshape(-1, 4).T
    ended, latency_s = seconds + microseconds / 1e6, latency_us / 1e6
    began = ended - latency_s
    # pgbench starts operations in order, so all that were due after its last one never ran.
    never_ran = np.empty(0)
    if rate_per_s:
        never_ran = np.arange(began.max(initial=start), end, 1 / rate_per_s)
    measured = script == 0
    due = measured & (began >= start) & (began < end)
    return Operations(
        latency_s=np.concatenate([latency_s[due], gave_up_at - never_ran]),
        unfinished=len(never_ran),
        completed=int((measured & (ended >= start) & (ended < end)).sum()),
    )


def spin(container: Container, processes: int) -> None:
    """Keep CPUs busy until the container stops."""
    for _ in range(processes):
        container.spawn(["sh", "-c", "while :; do :; done"])
