"""One PostgreSQL with transactions derived from TPC-C and queries derived from TPC-H."""

from bench.suite.workloads import tpcc, tpch
from bench.suite.workloads.postgres import PostgresServer
from bench.suite.workloads.workload import Operation
from dbsched_api.classes import WorkClass
from testbed.cgroups import Pod
from testbed.harness import Testbed

TRANSACTION = Operation(WorkClass.OLTP, tpcc.transaction)
QUERY = Operation(WorkClass.OLAP, tpch.query)


class TpcServer(PostgresServer):
    def __init__(self, bed: Testbed, pod: Pod) -> None:
        super().__init__(bed, pod)
        database = self.database
        # Room for all the data, and no query spills to a file.
        database.sql(
            "ALTER SYSTEM SET shared_buffers = '768MB'; ALTER SYSTEM SET work_mem = '64MB'"
        )
        database.stop()
        database.start()
        database.sql(tpch.load())
        database.sql(tpcc.load())
        database.sql(
            "VACUUM (ANALYZE); CHECKPOINT; CREATE EXTENSION pg_prewarm;"
            "SELECT pg_prewarm(relid) FROM pg_stat_user_tables;"
            "SELECT pg_prewarm(indexrelid) FROM pg_stat_user_indexes"
        )

    def tidy(self) -> None:
        self.database.sql(tpcc.REWIND)
        super().tidy()
