"""The scenarios, and their SLOs. Load is given in cores, so that it means the same anywhere."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from bench.suite.workloads import milvus, shop, sysbench, tpc, web
from bench.suite.workloads.workload import Operation, Server
from dbsched_api.classes import WorkClass

SLO_S = {
    WorkClass.OLTP: 0.02,
    WorkClass.VECTOR: 0.1,
    WorkClass.OLAP: 3.0,
    WorkClass.BACKGROUND: 6.0,
}
SERVERS: dict[str, type[Server]] = {
    "orders": shop.Shop,
    "tenant": shop.Shop,
    "postgresql": sysbench.SysbenchPostgres,
    "mysql": sysbench.SysbenchMysql,
    "mariadb": sysbench.SysbenchMariadb,
    "tpc": tpc.TpcServer,
    "milvus": milvus.MilvusServer,
    "search": shop.Catalogue,
    "warehouse": web.Warehouse,
    "batch": web.Worker,
    "etl": web.Worker,
}
"""By the name of the pod."""
MAIN = "main"
"""The stream whose latency is reported: transactions, or Milvus's searches."""


@dataclass(frozen=True)
class Stream:
    pod: str
    operation: Operation
    cores: float | None
    """The CPU that arrives, as a Poisson process. With None, each session starts again as soon
    as it is done: such work has no SLO, and counts only as throughput."""
    sessions: int
    """How many of its operations can run at once."""
    levels: tuple[float, ...] = (1.0,)
    """Multiples of `cores`, each for an equal part of the measured time."""
    together: int = 1
    """How many operations arrive at once."""
    deck: int = 4
    """Reports and jobs are dealt from this many requests, so that the cost of each is known."""

    @property
    def work_class(self) -> WorkClass:
        return self.operation.work_class


@dataclass(frozen=True)
class Size:
    """A pod's CPU request and limit, from which its QoS class follows."""

    request_cores: float = 0.4
    limit_cores: float | None = None


@dataclass(frozen=True)
class Scenario:
    about: str
    streams: Mapping[str, Stream]
    sizes: Mapping[str, Size] = field(default_factory=dict)
    seconds: int = 5
    """Measured in each run."""
    one_pool: bool = False
    """All of a pod's streams share one role and one pool. Otherwise each has a pool of its own."""
    contended: bool = True
    capacity: bool = False
    """Whether the most other work that it can take is measured too."""

    @property
    def pods(self) -> list[str]:
        return list(dict.fromkeys(stream.pod for stream in self.streams.values()))

    @property
    def mixed(self) -> bool:
        """Whether the main server has other work too."""
        return sum(each.pod == self.streams[MAIN].pod for each in self.streams.values()) > 1


def _sysbench(pod: str, transaction: Operation = sysbench.READ_WRITE) -> dict[str, Stream]:
    return {
        MAIN: Stream(pod, transaction, 0.5, sessions=16),
        "reports": Stream(pod, sysbench.REPORT, None, sessions=8, deck=12),
    }


def _day(stream: Stream, peak_part: float, night_part: float) -> Stream:
    """The paper's day: a third of it at three times the load, with another mix."""
    night, peak = 0.5 * night_part, 1.5 * peak_part
    return replace(stream, cores=1.0, levels=(night, peak, night))


_PAYMENTS = Stream("orders", shop.PAYMENT, 0.35, sessions=16)
_SEARCHES = Stream("search", shop.SEARCH, 0.1, sessions=8)
_REPORTS = Stream("orders", shop.REPORT, 0.9, sessions=12, together=6)
_ROLL_UPS = Stream("warehouse", web.ROLL_UP, 0.3, sessions=4)
_VACUUM = Stream("orders", shop.VACUUM, 0.08, sessions=1)
_JOBS = Stream("batch", web.JOB, 0.15, sessions=4)
_TPC_C = Stream("tpc", tpc.TRANSACTION, 0.5, sessions=16)
_TPC_H = Stream("tpc", tpc.QUERY, None, sessions=8, deck=16)

SCENARIOS = {
    "busy-neighbours": Scenario(
        "Transactions and search beside ClickHouse and two batch pods that never rest",
        {
            MAIN: _PAYMENTS,
            "searches": _SEARCHES,
            "roll-ups": replace(_ROLL_UPS, cores=None, sessions=2),
            "jobs": replace(_JOBS, cores=None, sessions=2),
            "etl": replace(_JOBS, pod="etl", cores=None, sessions=2),
        },
    ),
    "reports": Scenario(
        "Bursts of six reports, and vacuum, in the instance that serves transactions",
        {MAIN: _PAYMENTS, "reports": _REPORTS, "vacuum": _VACUUM, "jobs": _JOBS},
    ),
    "lock-holder": Scenario(
        "Six reports that never rest, and others that hold a row which a fifth of payments need",
        {
            MAIN: _PAYMENTS,
            "reports": replace(_REPORTS, cores=None, sessions=6),
            "audits": Stream("orders", shop.LOCKING_REPORT, 0.03, sessions=1),
        },
    ),
    "day": Scenario(
        "A day with the paper's off-peak and peak mixes; half of the analytics run in PostgreSQL",
        {
            MAIN: _day(_PAYMENTS, 0.6, 0.2),
            "searches": _day(_SEARCHES, 0.1, 0.05),
            "reports": _day(replace(_REPORTS, together=1), 0.125, 0.25),
            "roll-ups": _day(_ROLL_UPS, 0.125, 0.25),
            "jobs": _day(_JOBS, 0.05, 0.25),
        },
        seconds=9,
    ),
    "runaway": Scenario(
        "A second OLTP tenant, whose clients fall into a retry storm for a third of the time",
        {
            MAIN: _PAYMENTS,
            "tenant": replace(_PAYMENTS, pod="tenant", cores=0.1, sessions=8),
            "storm": Stream("tenant", shop.LOOKUP, None, sessions=12, levels=(0, 1, 0)),
            "roll-ups": _ROLL_UPS,
            "jobs": _JOBS,
        },
        seconds=9,
    ),
    "cpu-limit": Scenario(
        "Bursts of transactions and of reports under one limit of 1.5 CPUs",
        {
            MAIN: replace(_PAYMENTS, cores=0.2, levels=(1, 1, 2.5, 1)),
            "reports": replace(_REPORTS, cores=0.55, together=4),
        },
        {"orders": Size(1.5, 1.5)},
        seconds=8,
    ),
    "mixed-qos": Scenario(
        "Burstable databases beside a Guaranteed ClickHouse, and batch pods of two QoS classes",
        {
            MAIN: _PAYMENTS,
            "searches": _SEARCHES,
            "roll-ups": replace(_ROLL_UPS, cores=0.6),
            "jobs": replace(_JOBS, cores=None, sessions=4),
            "etl": replace(_JOBS, pod="etl", cores=None, sessions=2),
        },
        {"search": Size(0.2), "warehouse": Size(1, 1), "batch": Size(0.3), "etl": Size(0)},
    ),
    "uncontended": Scenario(
        "A node with CPU for all",
        {
            MAIN: replace(_PAYMENTS, cores=0.2),
            "searches": replace(_SEARCHES, cores=0.05),
            "roll-ups": replace(_ROLL_UPS, cores=0.1),
            "jobs": replace(_JOBS, cores=0.05),
        },
        contended=False,
    ),
    "overload": Scenario(
        "More reports than the node can finish, beside a batch pod that asks for under its request",
        {
            MAIN: _PAYMENTS,
            "reports": replace(_REPORTS, cores=1.7),
            "jobs": replace(_JOBS, cores=0.3),
        },
        seconds=8,
        one_pool=True,
    ),
    "sysbench-postgresql": Scenario(
        "sysbench's oltp_read_write on PostgreSQL, beside eight reports that never rest",
        _sysbench("postgresql"),
        one_pool=True,
        capacity=True,
    ),
    "sysbench-mysql": Scenario(
        "The same on MySQL", _sysbench("mysql"), one_pool=True, capacity=True
    ),
    "sysbench-mariadb": Scenario(
        "The same on MariaDB, beside a batch pod that never rests",
        _sysbench("mariadb") | {"jobs": replace(_JOBS, cores=None)},
        one_pool=True,
    ),
    "sysbench-row-lock": Scenario(
        "The same on MySQL, with exports that hold the row which half of the transactions need",
        _sysbench("mysql", sysbench.HOT_READ_WRITE)
        | {"exports": Stream("mysql", sysbench.EXPORT, 0.03, sessions=1)},
        one_pool=True,
    ),
    "tpc": Scenario(
        "Transactions derived from TPC-C, beside eight streams derived from TPC-H",
        {MAIN: _TPC_C, "queries": _TPC_H},
        one_pool=True,
        capacity=True,
    ),
    "tpc-waves": Scenario(
        "The same transactions, with queries in waves of six, and a batch pod that never rests",
        {
            MAIN: _TPC_C,
            "queries": replace(_TPC_H, cores=0.7, sessions=12, together=6),
            "jobs": replace(_JOBS, cores=None),
        },
        one_pool=True,
    ),
    "milvus": Scenario(
        "Searches of a live Milvus that builds one index after another",
        {
            MAIN: Stream("milvus", milvus.SEARCH, 0.8, sessions=16),
            "builds": Stream("milvus", milvus.BUILD, None, sessions=1, deck=1),
        },
        one_pool=True,
    ),
}
