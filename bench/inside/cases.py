"""The workloads. In each, the load named `oltp` is the one whose latency is measured."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from testbed.load import TRANSACTION, Load, report

SCHEMA = """
CREATE TABLE staging AS SELECT n AS id, 0 AS version FROM generate_series(1, 200000) AS n;
ALTER TABLE staging ADD PRIMARY KEY (id);
GRANT ALL ON staging TO app;
ALTER ROLE app SET max_parallel_workers_per_gather = 0;
ALTER ROLE analyst SET max_parallel_workers_per_gather = 0;
"""

_REPORT = report(200_000)
_PARALLEL_REPORT = """
SET max_parallel_workers_per_gather = 2;
SELECT max(md5(md5(aid::text))) FROM pgbench_accounts;
"""
_LOCKING_REPORT = f"""
BEGIN;
SELECT FROM pgbench_branches WHERE bid = 1 FOR UPDATE;
{_REPORT}
COMMIT;
\\sleep 500 ms
"""
BULK_UPDATE = """
\\set first 50000 * :client_id + random(1, 49000)
UPDATE staging SET version = version + 1 WHERE id BETWEEN :first AND :first + 500;
"""


def _as(application: str, script: str) -> str:
    return f"SET application_name = {application};\n{script}"


def _only(script: str) -> tuple[tuple[str, int], ...]:
    return ((script, 1),)


PAYMENTS = Load(_only(TRANSACTION), clients=16, rate_per_s=400)
REPORTS = Load(_only(_REPORT), clients=12, user="analyst")
LOCK_HOLDER = Load(_only(_LOCKING_REPORT), clients=1, user="analyst")


@dataclass(frozen=True)
class Case:
    about: str
    loads: Mapping[str, Load]
    limit_cores: float | None = None
    pool_size: int | None = None
    """Clients connect through a PgBouncer in transaction mode, with one pool of this size."""


_BESIDE_REPORTS = {"oltp": PAYMENTS, "reports": REPORTS}

CASES = {
    "reports": Case("twelve report sessions", _BESIDE_REPORTS),
    "limit-1.5": Case("the same under a limit of 1.5 CPUs", _BESIDE_REPORTS, limit_cores=1.5),
    "limit-1": Case("the same under a limit of 1 CPU", _BESIDE_REPORTS, limit_cores=1),
    "parallel": Case(
        "four sessions of parallel reports",
        {"oltp": PAYMENTS, "reports": Load(_only(_PARALLEL_REPORT), 4, user="analyst")},
    ),
    "lock": Case(
        "six reports, and one more that holds a row",
        {"oltp": PAYMENTS, "reports": replace(REPORTS, clients=6), "holder": LOCK_HOLDER},
    ),
    "floors": Case(
        "OLTP that could fill the node, two reports and a vacuum",
        {
            "oltp": Load(_only(report(5_000)), clients=16),
            "reports": replace(REPORTS, clients=2),
            "vacuum": Load(
                _only("VACUUM (DISABLE_PAGE_SKIPPING, ANALYZE) pgbench_accounts;"),
                clients=1,
                application="vacuum",
            ),
        },
    ),
    "writers": Case(
        "four demoted writers beside two busy sessions",
        {
            "oltp": PAYMENTS,
            "reports": Load(_only(BULK_UPDATE), clients=4, user="analyst"),
            "busy": Load(_only(report(20_000)), clients=2),
        },
    ),
    "alternating": Case(
        "sessions that alternate transactions and short reports",
        {"oltp": Load(((_as("shop", TRANSACTION), 20), (_as("reports", _REPORT), 1)), clients=8)},
    ),
    "pooled": Case(
        "six reports through the transactions' own PgBouncer pool of eight",
        {"oltp": PAYMENTS, "reports": Load(_only(_REPORT), clients=6, application="reports")},
        pool_size=8,
    ),
}
