"""The workloads. All of a case's loads log in as one role, and `oltp` is the one that is timed."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from bench.inside.cases import BULK_UPDATE, LOCK_HOLDER, PAYMENTS, REPORTS
from testbed.load import Load, report

DASHBOARDS = replace(REPORTS, user="app")
_SLOW_TRANSACTION = f"BEGIN;\n{report(120_000)}INSERT INTO pgbench_history DEFAULT VALUES;\nCOMMIT;"


@dataclass(frozen=True)
class Case:
    about: str
    loads: Mapping[str, Load]
    pool_size: int = 30
    """PgBouncer's, in transaction mode."""
    in_driver: bool = False
    """The pool is asyncpg's own instead, in the client's process."""
    neighbours: int = 0
    wal_mib_per_s: int = 10
    """More than its loads write."""


_SHARED = {"oltp": PAYMENTS, "reports": DASHBOARDS}

GAINS = {
    "pgbouncer": Case("400 tps beside twelve endless reports, through PgBouncer", _SHARED),
    "driver": Case("the same through a driver's own pool", _SHARED, in_driver=True),
    "neighbours": Case("400 tps beside three busy pods", {"oltp": PAYMENTS}, neighbours=3),
    "both": Case("400 tps beside the reports and the pods", _SHARED, neighbours=3),
}
HAZARDS = {
    "pool-of-four": Case(
        "three endless reports in the transactions' pool of four",
        {"oltp": PAYMENTS, "reports": replace(DASHBOARDS, clients=3)},
        pool_size=4,
    ),
    "full-pool": Case(
        "six endless reports and the transactions queue for a pool of four",
        {"oltp": replace(PAYMENTS, rate_per_s=50), "reports": replace(DASHBOARDS, clients=6)},
        pool_size=4,
    ),
    "all-slow": Case(
        "transactions that all take longer than their SLO, and a health check",
        {
            "oltp": Load(((_SLOW_TRANSACTION, 1),), clients=16, rate_per_s=30),
            "health": Load((("SELECT 1;", 1),), clients=1, rate_per_s=2),
        },
    ),
    "slow-writers": Case(
        "400 tps beside four slow writers",
        {"oltp": PAYMENTS, "reports": Load(((BULK_UPDATE.replace("500;", "20000;"), 1),), 4)},
        wal_mib_per_s=200,
    ),
    "row-locks": Case(
        "400 tps beside six reports, and a batch that holds a row",
        {
            "oltp": PAYMENTS,
            "reports": replace(DASHBOARDS, clients=6),
            "holder": replace(LOCK_HOLDER, user="app"),
        },
    ),
}
CASES = GAINS | HAZARDS
