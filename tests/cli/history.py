"""Twelve hours of the agents' counters, for databases whose outlook is known."""

import math
from collections import defaultdict

HOSTILE = '<img src=x onerror="document.title=1">[bold]&"\\'
"""A name that no policy could have, but that a Prometheus can hold."""
HOURS = 12


def _rates(hour):
    """By database and class, how fast each counter rises. Billing is enforced from hour eight."""
    busy = 1 + 0.5 * math.sin(hour) + 0.1 * math.sin(hour * 17)
    enforced = hour >= 8

    def work(running, waiting, **more):
        return {"cpu_usage_seconds": running * busy, "cpu_wait_seconds": waiting * busy**2} | more

    def whole(**more):
        return {"watched_seconds": 1, "enforced_seconds": 0, "throttled_seconds": 0} | more

    late = {"operations": 1000, "slo_violations": (2 if enforced else 40) * busy}
    seen = {"lock_wait_seconds": 0.02, "io_wait_seconds": 0.03}
    return {
        ("orders", None): whole(would_change_seconds=0.8),
        ("orders", "oltp"): work(1, 0.5, **seen),
        ("orders", "olap"): work(2, 1, **seen),
        ("billing", None): whole(enforced_seconds=int(enforced)),
        ("billing", "oltp"): work(1, 0.03 if enforced else 0.5, **late, **seen),
        ("etl", None): whole(),
        ("etl", "background"): work(3, 1),
        ("archive", None): whole(),
        ("archive", "oltp"): work(0.2, 0.002, lock_wait_seconds=0, io_wait_seconds=0.6),
        ("capped", None): whole(throttled_seconds=0.3, limit_bound_seconds=0.5),
        ("capped", "oltp"): work(0.5, 0.4),
        (HOSTILE, None): whole(),
        (HOSTILE, "oltp"): work(0.001, 0),
    }


def samples(now_s):
    """In OpenMetrics text. Nothing is scraped in the fourth hour, and then the counters restart."""
    series, totals = defaultdict(list), defaultdict(float)
    for minute in range(HOURS * 60):
        if 180 <= minute < 240:
            totals.clear()
            continue
        time_s = int(now_s) - 60 * (HOURS * 60 - minute)
        for (database, kind), rates in _rates(minute / 60).items():
            quoted = database.replace("\\", "\\\\").replace('"', '\\"')
            labels = f'database="{quoted}",pod="a"' + (f',class="{kind}"' if kind else "")
            for name, rate in rates.items():
                totals[key := f"dbsched_{name}_total{{{labels}}}"] += 60 * rate
                series[key].append(f"{key} {totals[key]:.3f} {time_s}\n")
    return "".join(line for key in sorted(series) for line in series[key])
