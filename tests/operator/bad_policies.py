"""Policies that `dbsched validate` and the API server must both refuse, naming the field."""

from tests.operator.builders import ETL, ORDERS, canary, policy

DIGEST = "sha256:" + "0" * 64
HISTOGRAM = {"class": "oltp", "metric": "latency", "port": 9100}
ENTRY = "spec.databases[0]"


def entry(**fields):
    return policy(databases=[ORDERS | fields])


def rollout(**fields):
    return policy(rollout=fields)


def p99(value):
    return entry(slo={"oltp": {"p99": value}})


def rule(engine="postgresql", **conditions):
    return entry(engine=engine, rules=[{"class": "olap", **conditions}])


def expression(**fields):
    return entry(podSelector={"matchExpressions": [{"key": "a", **fields}]})


def check(**fields):
    return rollout(analysis={"prometheus": [{"name": "a", "query": "up", **fields}]})


def full_of_rules(user):
    rules = [{"class": "olap", "user": user, "cpuTimeOver": "1h2m3.5s"}] * 32
    return [ORDERS | {"name": f"database-{n}", "rules": rules} for n in range(64)]


HUGE = policy(databases=full_of_rules("u" * 128))
"""Within every limit that a schema can state."""

# By name: the policy, its field, and words of the cause from validate and from the API server.
BAD = {
    "no databases": (policy(databases=[]), "spec", "must not be empty", "must not be empty"),
    "too many databases": (
        policy(databases=[ETL | {"name": f"d{n}"} for n in range(65)]),
        "spec.databases",
        "limit is 64",
        "at most 64",
    ),
    "twins": (policy(databases=[ETL, ETL]), "spec", "same name", "same name"),
    "long name": (policy(name="n" * 64), "metadata.name", "at most 63", "at most 63"),
    "Off": (policy(mode=False), "spec.mode", "did you mean Disabled", "must be of type string"),
    "mode": (policy(mode="enforce"), "spec.mode", "did you mean Enforce", '"Enforce"'),
    "postgres": (entry(engine="postgres"), f"{ENTRY}.engine", "mean postgresql", '"postgresql"'),
    "no class": (entry(**{"class": None}), f"{ENTRY}.class", "is required", "Required"),
    "misspelt": (entry(rule=[]), f"{ENTRY}.rule", "did you mean rules", "unknown field"),
    "snake case": (policy(node_selector={}), "spec.node_selector", "nodeSelector", "unknown field"),
    "entry name": (entry(name="Orders"), f"{ENTRY}.name", "lower-case", "lower-case"),
    "bare number": (p99(50), f"{ENTRY}.slo.oltp.p99", "with a unit", "must be of type string"),
    "quoted number": (p99("50"), f"{ENTRY}.slo.oltp.p99", "with a unit", "with a unit"),
    "days": (p99("1d"), f"{ENTRY}.slo.oltp.p99", "with a unit", "with a unit"),
    "zero": (p99("0s"), f"{ENTRY}.slo.oltp.p99", "from 10us", "from 10us"),
    "negative": (p99("-1s"), f"{ENTRY}.slo.oltp.p99", "from 10us", "from 10us"),
    "newline": (p99("1s\n"), f"{ENTRY}.slo.oltp.p99", "with a unit", "with a unit"),
    "slo class": (entry(slo={"oltpp": {}}), f"{ENTRY}.slo.oltpp", "mean oltp", "unknown field"),
    "floor": (entry(floor="30%"), f"{ENTRY}.floor", "1% to 25%", "1% to 25%"),
    "fraction": (entry(floor=0.05), f"{ENTRY}.floor", "percentage", "must be of type string"),
    "ceiling": (
        entry(raiseLimit={"ceiling": "50%"}),
        f"{ENTRY}.raiseLimit.ceiling",
        "100% to",
        "100% to",
    ),
    "flag": (entry(numaLocality="true"), f"{ENTRY}.numaLocality", "boolean", "boolean"),
    "port": (entry(connection={"port": 70000}), f"{ENTRY}.connection.port", "65535", "65535"),
    "quoted port": (entry(connection={"port": "1"}), "connection.port", "integer", "integer"),
    "tls": (
        entry(connection={"tls": {"mode": "verify-full"}}),
        f"{ENTRY}.connection.tls",
        "needs a serverName",
        "needs a serverName",
    ),
    "empty rule": (entry(rules=[{"class": "olap"}]), "rules[0]", "at least one", "at least one"),
    "too many rules": (
        entry(rules=[{"class": "olap", "user": "a"}] * 33),
        f"{ENTRY}.rules",
        "limit is 32",
        "at most 32",
    ),
    "generic user": (
        entry(engine="generic", rules=[{"class": "olap", "user": "a"}]),
        ENTRY,
        "no sessions",
        "no sessions",
    ),
    "clickhouse tags": (rule("clickhouse", tags={"a": "b"}), ENTRY, *["only for the engine"] * 2),
    "generic queryId": (rule("generic", queryId="1"), ENTRY, *["have no sessions"] * 2),
    "requestPerThread": (entry(requestPerThread=True), ENTRY, *["only for the engine gen"] * 2),
    "yield": (entry(slowStatements="yield"), "slowStatements", "did you mean Yield", '"Yield"'),
    "slices": (entry(shortSlices="false"), f"{ENTRY}.shortSlices", "boolean", "boolean"),
    "bare queryId": (rule(queryId=-(2**62) - 1), "queryId", "in quotes", "must be of type string"),
    "float queryId": (rule(queryId=4.3e18), "queryId", "in quotes", "must be of type string"),
    "high queryId": (rule(queryId=str(2**64)), "queryId", "64-bit", "64-bit"),
    "low queryId": (rule(queryId=str(-(2**63) - 1)), "queryId", "64-bit", "64-bit"),
    "padded queryId": (rule(queryId="007"), "queryId", "no leading 0", "no leading 0"),
    "no tags": (rule(tags={}), "rules[0].tags", "must not be empty", "at least 1"),
    "many tags": (rule(tags=dict.fromkeys("abcdefghi", "a")), "tags", "limit is 8", "at most 8"),
    "tag pattern": (rule(tags={"rou*": "a"}), "rules[0]", "key of tags", "key of tags"),
    "long tag": (rule(tags={"k" * 65: "a"}), "rules[0]", "1 to 64", "1 to 64"),
    "empty tag": (rule(tags={"route": ""}), "tags.route", "at least 1", "at least 1"),
    "long tag value": (rule(tags={"route": "v" * 129}), "tags.route", "128", "128"),
    "tag number": (rule(tags={"version": 2}), "tags.version", "in quotes", "of type string"),
    "histograms": (entry(latency=[HISTOGRAM] * 2), ENTRY, "two histograms", "two histograms"),
    "label key": (
        policy(nodeSelector={"matchLabels": {"a b": "c"}}),
        "spec.nodeSelector",
        "not a valid label",
        "not a valid label",
    ),
    "label number": (
        entry(podSelector={"matchLabels": {"version": 15}}),
        "matchLabels.version",
        "in quotes",
        "must be of type string",
    ),
    "label value": (
        entry(podSelector={"matchLabels": {"app": "a,b"}}),
        "matchLabels.app",
        "not valid",
        "should match",
    ),
    "bare labels": (entry(podSelector={"app": "a"}), "podSelector.app", "matchLabels", "unknown"),
    "In": (expression(operator="In"), "matchExpressions[0]", "need values", "need values"),
    "no model": (policy(model={}), "spec.model", "exactly one", "exactly one"),
    "two models": (
        policy(model={"builtin": "hdrl", "configMap": {"name": "m"}}),
        "spec.model",
        "exactly one",
        "exactly one",
    ),
    "digest": (
        policy(model={"configMap": {"name": "m", "digest": DIGEST[:-1]}}),
        "spec.model.configMap.digest",
        "64 hex",
        "64 hex",
    ),
    "empty step": (rollout(steps=[{}]), "steps[0]", "exactly one", "exactly one"),
    "null pause": (rollout(steps=[{"pause": None}]), "steps[0]", "exactly one", "exactly one"),
    "many steps": (rollout(steps=[{"pause": {}}] * 21), "steps", "limit is 20", "at most 20"),
    "no nodes": (rollout(steps=[canary(0)]), "canary.nodes", "number of nodes", "number of nodes"),
    "share": (rollout(steps=[canary("101%")]), "canary.nodes", "1% to 100%", "1% to 100%"),
    "quoted count": (rollout(steps=[canary("2")]), "canary.nodes", "1% to 100%", "1% to 100%"),
    "no target": (rollout(steps=[canary(None)]), "steps[0].canary", "at least one", "at least one"),
    "stranger": (
        rollout(steps=[canary(databases=["other"])]),
        "spec",
        "not in databases",
        "not in databases",
    ),
    "promote": (rollout(promote=True), "rollout.promote", "a revision", "must be of type string"),
    "no bounds": (check(), "prometheus[0]", "at least one", "at least one"),
    "bounds": (check(min=2, max=1.5), "prometheus[0]", "min is above max", "min is above max"),
    "twin checks": (
        rollout(analysis={"prometheus": [{"name": "a", "query": "up", "min": 1}] * 2}),
        "rollout.analysis",
        "same name",
        "same name",
    ),
}
