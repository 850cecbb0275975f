"""A shop of our own on pgbench's tables, and its catalogue in pgvector."""

from random import Random

from bench.suite.workloads.postgres import PostgresServer
from bench.suite.workloads.workload import Operation, Request
from dbsched_api.classes import WorkClass
from testbed.cgroups import Pod
from testbed.harness import Testbed

SCALE = 5
"""Of pgbench's tables: this many branches, each with 100,000 accounts."""

_SHOP = f"""
CREATE FUNCTION balances(pick float8, n int) RETURNS numeric LANGUAGE plpgsql AS $$
DECLARE first int := pick * ({SCALE} * 100000 - n);
BEGIN
  RETURN (SELECT count(DISTINCT aid % 997) + stddev(abalance) FROM pgbench_accounts
          WHERE aid BETWEEN first AND first + n);
END $$;
CREATE FUNCTION pay(pick float8) RETURNS void LANGUAGE plpgsql AS $$
DECLARE account int := 1 + floor(pick * {SCALE} * 100000);
BEGIN
  PERFORM balances(pick, 1500);
  UPDATE pgbench_accounts SET abalance = abalance + 1 WHERE aid = account;
  UPDATE pgbench_tellers SET tbalance = tbalance + 1 WHERE tid = 1 + account % (10 * {SCALE});
  UPDATE pgbench_branches SET bbalance = bbalance + 1 WHERE bid = 1 + account % {SCALE};
  INSERT INTO pgbench_history (aid, delta, mtime) VALUES (account, 1, now());
END $$;
CREATE FUNCTION audit(pick float8) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
  PERFORM FROM pgbench_branches WHERE bid = 1 FOR UPDATE;
  PERFORM balances(pick, 80000);
END $$;
"""
_CATALOGUE = """
CREATE EXTENSION vector;
SELECT setseed(0);
CREATE TABLE items AS SELECT id,
  (SELECT array_agg(random()) FROM generate_series(1, 128) WHERE id > 0)::vector(128) AS embedding
  FROM generate_series(1, 20000) AS id;
ALTER TABLE items ADD PRIMARY KEY (id);
CREATE INDEX ON items USING ivfflat (embedding) WITH (lists = 20);
ALTER ROLE app SET ivfflat.probes = 10;
GRANT SELECT ON items TO app;
ANALYZE items;
"""


class Shop(PostgresServer):
    scale = SCALE

    def __init__(self, bed: Testbed, pod: Pod) -> None:
        super().__init__(bed, pod)
        self.database.sql(_SHOP)

    def tidy(self) -> None:
        self.database.sql("TRUNCATE pgbench_history; VACUUM pgbench_branches, pgbench_tellers")
        super().tidy()


class Catalogue(PostgresServer):
    work_class = WorkClass.VECTOR

    def __init__(self, bed: Testbed, pod: Pod) -> None:
        super().__init__(bed, pod)
        self.database.sql(_CATALOGUE)


def _picking(work_class: WorkClass, text: str, user: str = "app") -> Operation:
    """`$1` is a random number from 0 to 1."""

    def request(random: Random) -> Request:
        return text, random.random()

    return Operation(work_class, request, user)


PAYMENT = _picking(WorkClass.OLTP, "SELECT pay($1)")
LOOKUP = _picking(WorkClass.OLTP, "SELECT balances($1, 10000)")
SEARCH = _picking(
    WorkClass.VECTOR,
    "SELECT id FROM items ORDER BY embedding <-> "
    "(SELECT embedding FROM items WHERE id = 1 + floor($1::float8 * 20000)::int) LIMIT 10",
)
REPORT = _picking(WorkClass.OLAP, "SELECT balances($1, 250000)", "analyst")
LOCKING_REPORT = _picking(WorkClass.OLAP, "SELECT audit($1)", "analyst")
VACUUM = Operation(
    WorkClass.BACKGROUND, lambda _: ("VACUUM (DISABLE_PAGE_SKIPPING, ANALYZE) pgbench_accounts",)
)
