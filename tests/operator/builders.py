"""Policies as a user writes them."""

import copy

ORDERS = {
    "name": "orders",
    "namespace": "shop",
    "podSelector": {"matchLabels": {"app": "orders"}},
    "engine": "postgresql",
    "class": "oltp",
    "slo": {"oltp": {"p99": "50ms"}},
}
ETL = {
    "name": "etl",
    "namespace": "shop",
    "podSelector": {"matchLabels": {"app": "etl"}},
    "engine": "generic",
    "class": "background",
}


def policy(name="databases", steps=(), **spec):
    defaults = {
        "mode": "Enforce",
        "databases": [ORDERS, ETL],
        "model": {"builtin": "rules"},
        "rollout": {} if steps is None else {"steps": list(steps)},
    }
    return {
        "apiVersion": "dbsched.io/v1alpha1",
        "kind": "SchedulingPolicy",
        "metadata": {"name": name},
        "spec": copy.deepcopy(defaults | spec),
    }


def shadow(duration="1m"):
    return {"shadow": {"duration": duration}}


def canary(nodes=1, duration="4m", **more):
    return {"canary": {"nodes": nodes, "duration": duration, **more}}


PAUSE = {"pause": {}}


def database(full_name, **spec):
    namespace, name = full_name.split("/")
    fields = {key: value for key, value in ORDERS.items() if key not in ("name", "namespace")}
    return {
        "apiVersion": "dbsched.io/v1alpha1",
        "kind": "ScheduledDatabase",
        "metadata": {"name": name, "namespace": namespace},
        "spec": copy.deepcopy(fields | {"mode": "Enforce"} | spec),
    }
