"""The five transactions and their mix, derived from TPC-C. Results are not comparable with TPC's.

A warehouse has a twentieth of the specified customers, orders and items, so that twenty of them
load in seconds. There is no think time, and each transaction is one call of a function.
"""

from pathlib import Path
from random import Random

from bench.suite.workloads.workload import Request

WAREHOUSES, DISTRICTS, CUSTOMERS, LAST_NAMES, ITEMS = 20, 10, 150, 50, 5000
_DELIVERED = CUSTOMERS * 7 // 10
"""Of a district's first orders, of which each customer has one."""

REWIND = f"""
SET search_path = tpcc;
DELETE FROM order_line WHERE o_id > {CUSTOMERS};
DELETE FROM orders WHERE o_id > {CUSTOMERS};
DELETE FROM new_order WHERE o_id > {CUSTOMERS};
DELETE FROM history WHERE h_date > (SELECT min(h_date) FROM history);
INSERT INTO new_order SELECT w_id, d_id, o_id FROM orders WHERE o_id > {_DELIVERED}
  ON CONFLICT DO NOTHING;
UPDATE district SET d_next_o_id = {CUSTOMERS + 1};
VACUUM warehouse, district, customer, history, orders, new_order, order_line, stock;
"""
"""Gives every table its first rows again. Balances and quantities stay as they are."""


def load() -> str:
    """A script for psql."""
    sizes = {"warehouses": WAREHOUSES, "customers": CUSTOMERS, "last_names": LAST_NAMES}
    sizes |= {"items": ITEMS, "delivered": _DELIVERED}
    variables = "".join(f"\\set {name} {value}\n" for name, value in sizes.items())
    return variables + Path(__file__).with_suffix(".sql").read_text()


def transaction(draw: Random) -> Request:
    (kind,) = draw.choices(list(_MIX), list(_MIX.values()))
    return kind(draw, draw.randint(1, WAREHOUSES), draw.randint(1, DISTRICTS))


def _new_order(draw: Random, warehouse: int, district: int) -> Request:
    # Sorted, so that orders lock their stock in one order and never deadlock.
    lines = sorted(
        (1 + _skewed(draw, 511, ITEMS), _remote(draw, warehouse, 0.01), draw.randint(1, 10))
        for _ in range(draw.randint(5, 15))
    )
    items, suppliers, quantities = map(list, zip(*lines, strict=True))
    if draw.random() < 0.01:
        items[-1] = ITEMS + 1
    call = "SELECT tpcc.new_order($1, $2, $3, $4, $5, $6)"
    return call, warehouse, district, _customer_id(draw), items, suppliers, quantities


def _payment(draw: Random, warehouse: int, district: int) -> Request:
    home = _remote(draw, warehouse, 0.15)
    payer = home, district if home == warehouse else draw.randint(1, DISTRICTS), *_customer(draw)
    call = "SELECT tpcc.payment($1, $2, $3, $4, $5, $6, $7)"
    return call, warehouse, district, *payer, draw.randint(100, 500_000)


def _order_status(draw: Random, warehouse: int, district: int) -> Request:
    return "SELECT tpcc.order_status($1, $2, $3, $4)", warehouse, district, *_customer(draw)


def _delivery(draw: Random, warehouse: int, district: int) -> Request:
    return "SELECT tpcc.delivery($1, $2)", warehouse, draw.randint(1, 10)


def _stock_level(draw: Random, warehouse: int, district: int) -> Request:
    return "SELECT tpcc.stock_level($1, $2, $3)", warehouse, district, draw.randint(10, 20)


_MIX = {_new_order: 45, _payment: 43, _order_status: 4, _delivery: 4, _stock_level: 4}


def _customer(draw: Random) -> tuple[int | None, int | None]:
    """An id, or else the number of a last name."""
    if draw.random() < 0.6:
        return None, _skewed(draw, 15, LAST_NAMES)
    return _customer_id(draw), None


def _customer_id(draw: Random) -> int:
    return 1 + _skewed(draw, 63, CUSTOMERS)


def _remote(draw: Random, warehouse: int, chance: float) -> int:
    """Another warehouse with this chance, and otherwise the same."""
    if draw.random() < chance:
        return 1 + (warehouse + draw.randrange(WAREHOUSES - 1)) % WAREHOUSES
    return warehouse


def _skewed(draw: Random, mask: int, count: int) -> int:
    """The specification's NURand, from 0. Masks are scaled down with the tables."""
    return (draw.randint(0, mask) | draw.randrange(count)) % count
