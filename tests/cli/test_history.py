"""The agents' minutes, as the report's bins."""

from datetime import UTC, datetime

import pytest

from dbsched_api.live import Interval
from dbsched_cli.report.history import Amount, of_intervals, total

START_S = 1_800_000_000


def minute(start_s, name="orders"):
    unknown = dict.fromkeys(("lock_wait_s", "io_wait_s", "violations", "worst_p99_s", "slo_s"))
    work = {"running_s": 30, "cpu_wait_s": 6, "operations": 600, **unknown}
    whole = {"enforced_s": 60, "throttled_s": 3, "limit_bound_s": 0, "would_change_s": 12}
    return Interval(
        start=datetime.fromtimestamp(START_S + start_s, UTC),
        duration_s=60,
        revision=None,
        cores=2,
        busy_cores=1,
        databases=[{"database": name, **whole, "classes": {"oltp": work}}],
    )


def test_a_minute_is_shared_between_its_bins_and_what_was_not_measured_stays_unknown():
    bins = of_intervals([minute(-90), minute(15), minute(600)], START_S, START_S + 300).databases[
        "orders"
    ]
    assert {start_s - START_S: each[Amount.RUNNING, "oltp"] for start_s, each in bins.items()} == {
        0: 22.5,
        60: 7.5,
    }
    wholes = (Amount.WATCHED, Amount.WOULD_CHANGE, Amount.THROTTLED, Amount.LIMIT_BOUND)
    assert [total(bins.values(), each) for each in wholes] == [60, 12, 3, 0]
    assert total(bins.values(), Amount.LOCK_WAIT, ["oltp"]) is None


def test_nodes_with_long_and_short_histories_add_up_in_few_bins():
    old = of_intervals([minute(60 * n + 7) for n in range(2000)], 0, 2 * START_S)
    new = of_intervals([minute(60 * n) for n in range(3000, 3010)], 0, 2 * START_S)
    bins = old.merged(new).databases["orders"]
    assert 50 < len(bins) <= 181
    assert total(bins.values(), Amount.OPERATIONS, ["oltp"]) == pytest.approx(600 * 2010)
