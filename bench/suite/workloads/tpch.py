"""Data and queries derived from TPC-H. Results are not comparable with TPC's."""

import subprocess
import sysconfig
from importlib.metadata import version
from pathlib import Path
from random import Random

from bench.suite.workloads.workload import Request
from testbed import tools

SCALE_FACTOR = 0.1
QUERIES = Path(__file__).with_suffix(".sql").read_text().split("\n\n")[1:]

_TABLES = {
    "region": "r_regionkey int, r_name text, r_comment text",
    "nation": "n_nationkey int, n_name text, n_regionkey int, n_comment text",
    "supplier": "s_suppkey int, s_name text, s_address text, s_nationkey int, s_phone text, "
    "s_acctbal numeric, s_comment text",
    "customer": "c_custkey int, c_name text, c_address text, c_nationkey int, c_phone text, "
    "c_acctbal numeric, c_mktsegment text, c_comment text",
    "part": "p_partkey int, p_name text, p_mfgr text, p_brand text, p_type text, p_size int, "
    "p_container text, p_retailprice numeric, p_comment text",
    "partsupp": "ps_partkey int, ps_suppkey int, ps_availqty int, ps_supplycost numeric, "
    "ps_comment text",
    "orders": "o_orderkey int, o_custkey int, o_orderstatus text, o_totalprice numeric, "
    "o_orderdate date, o_orderpriority text, o_clerk text, o_shippriority int, o_comment text",
    "lineitem": "l_orderkey int, l_partkey int, l_suppkey int, l_linenumber int, "
    "l_quantity numeric, l_extendedprice numeric, l_discount numeric, l_tax numeric, "
    "l_returnflag text, l_linestatus text, l_shipdate date, l_commitdate date, "
    "l_receiptdate date, l_shipinstruct text, l_shipmode text, l_comment text",
}
_INDEXES = """
ALTER TABLE region ADD PRIMARY KEY (r_regionkey);
ALTER TABLE nation ADD PRIMARY KEY (n_nationkey);
ALTER TABLE supplier ADD PRIMARY KEY (s_suppkey);
ALTER TABLE customer ADD PRIMARY KEY (c_custkey);
ALTER TABLE part ADD PRIMARY KEY (p_partkey);
ALTER TABLE partsupp ADD PRIMARY KEY (ps_partkey, ps_suppkey);
ALTER TABLE orders ADD PRIMARY KEY (o_orderkey);
ALTER TABLE lineitem ADD PRIMARY KEY (l_orderkey, l_linenumber);
CREATE INDEX ON orders (o_custkey);
CREATE INDEX ON lineitem (l_partkey, l_suppkey);
"""
_CHOICES = {
    "segment": ("AUTOMOBILE", "BUILDING", "FURNITURE", "HOUSEHOLD", "MACHINERY"),
    "colour": ("almond", "azure", "coral", "green", "ivory", "khaki", "olive", "plum", "violet"),
    "adjective": ("special", "pending", "unusual", "express"),
    "noun": ("packages", "requests", "accounts", "deposits"),
}
_MODES = "AIR", "FOB", "MAIL", "RAIL", "REG AIR", "SHIP", "TRUCK"


def load() -> str:
    """A script for psql, as the superuser."""
    name = f"tpch-{SCALE_FACTOR}-{version('tpchgen-cli')}"
    folder = tools.cached(name, _generate)
    tables = "".join(
        f"BEGIN; CREATE TABLE {table} ({columns}); GRANT SELECT ON {table} TO app;"
        f"COPY {table} FROM '{folder / table}.csv' (FORMAT csv, HEADER, FREEZE); COMMIT;"
        for table, columns in _TABLES.items()
    )
    return tables + _INDEXES


def query(draw: Random) -> Request:
    """Its parameters are in its text, so that it is planned for them."""
    template = draw.choice(QUERIES).partition("\n")[2]
    return (
        template.format(
            **{name: draw.choice(values) for name, values in _CHOICES.items()},
            days=draw.randint(60, 120),
            day=f"1995-03-{draw.randint(1, 31):02}",
            month=f"{draw.randint(1993, 1997)}-{draw.randint(1, 12):02}-01",
            early_month=f"{draw.randint(1993, 1994)}-{draw.randint(1, 12):02}-01",
            year=draw.randint(1993, 1997),
            region=draw.randrange(5),
            nations=draw.sample(range(25), 2),
            modes=draw.sample(_MODES, 2),
            discount=draw.randint(2, 9) / 100,
            quantity=draw.randint(24, 25),
            large_quantity=draw.randint(280, 300),  # So few orders have none over 312.
        ),
    )


def _generate(folder: Path) -> None:
    program = Path(sysconfig.get_path("scripts"), "tpchgen-cli")
    options = f"--scale-factor={SCALE_FACTOR}", f"--output-dir={folder}", "--quiet"
    subprocess.run([program, "csv", *options], check=True)
