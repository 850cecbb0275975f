"""Periods as an agent would have filed them."""

from datetime import UTC, datetime

from dbsched_api.periods import Period

NOW_S = 1_800_000_000
_NO_TIME = dict.fromkeys(("cpu_s", "run_queue_s", "throttled_s", "lock_s", "other_s"), 0.0)


def work(usage_cores=0.2, late=0, **seconds):
    times = {"time": _NO_TIME | seconds, "late_time": _NO_TIME | seconds}
    latency = {"operations": 1000, "late": late, "p99_s": 0.4 if late else 0.004, "slo_s": 0.02}
    return {"usage_cores": usage_cores, "wait_cores": 0.0, **latency, **times}


def neighbour(pod, usage_cores, database=None):
    return {"pod": pod, "usage_cores": usage_cores, "request_cores": 0.1, "database": database}


def period(start_s, duration_s=10.0, symptom=None, pod="shop/orders-0", **fields):
    """`start_s` is from `NOW_S`."""
    part = {"runQueue": "run_queue_s", "lock": "lock_s", "other": "other_s", "cpu": "cpu_s"}
    oltp = work(late=90, **{part.get(symptom, "throttled_s"): 9.0}) if symptom else work(cpu_s=2.0)
    given = {
        "pod": pod,
        "database": "orders",
        "role": "primary",
        "start": datetime.fromtimestamp(NOW_S + start_s, UTC),
        "duration_s": duration_s,
        "watched": True,
        "enforced": False,
        "slow": symptom and "oltp",
        "symptom": symptom,
        "cores": 4,
        "busy_cores": 4,
        "pods_cores": 3.9,
        "limit_cores": None,
        "throttled_share": 0,
        "neighbours": [],
        "shapes": [],
        "holders": [],
        "waits": {},
    }
    return Period(**given | fields | {"classes": {"oltp": oltp, **fields.get("classes", {})}})
