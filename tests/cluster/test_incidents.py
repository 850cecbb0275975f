"""Incidents staged on a real node, and named afterwards by `dbsched explain` alone."""

import json
import time
from contextlib import contextmanager
from datetime import UTC, datetime
from statistics import quantiles

import pytest

from testbed.cluster.kube import CommandFailed
from tests.cluster.shop import MANIFEST, until

pytestmark = pytest.mark.cluster

LATER_S = 600
STAGE_S = 20
SLO_S = 0.02
LOOKUP = "SELECT count(*) FROM lookups WHERE code = (SELECT 1 + (random() * 9999)::int)"


def explain(shop, since_s, until_s=None):
    def moment(time_s):
        return datetime.fromtimestamp(time_s, UTC).isoformat()

    span = [f"--since={moment(since_s)}", *([f"--until={moment(until_s)}"] if until_s else [])]
    return json.loads(shop.dbsched("explain", "orders-0", *span, "--output=json"))["incidents"]


def test_only_a_user_who_may_forward_ports_learns_who_holds_a_lock(enforcing):
    shop, since_s = enforcing, time.time()
    hold = "BEGIN; LOCK pgbench_history; SELECT pg_sleep(12); COMMIT"
    psql = ("psql", "--username=app", "--dbname=dbname=shop application_name=nightly", "-c", hold)
    shop.kube.kubectl("exec", "-n", "shop", "orders-0", "--", *psql)

    def holders():
        return [each for each in explain(shop, since_s) if each["cause"] == "LockHolder"]

    assert "user app, application nightly" in until(holders, "the incident")[0]["sentence"]
    until(lambda: "user analyst" in shop.dbsched("top", "--once"), "a statement's user in top")
    assert "analyst" not in shop.ask_agent("/live") + shop.ask_agent("/metrics")
    name = shop.agent()["metadata"]["name"]
    with pytest.raises(CommandFailed):
        shop.kube.kubectl("get", "--raw", f"/api/v1/namespaces/dbsched/pods/{name}:9465/proxy/live")

    shop.dbsched("stop")
    stopped_s = time.time() + 1
    until(
        lambda: any("stopped" in " ".join(each["evidence"]) for each in explain(shop, since_s)),
        "it",
    )
    assert holders()
    assert explain(shop, since_s, stopped_s - 1)[0]["start_s"] < stopped_s
    shop.dbsched("stop", "--clear")


class Stage:
    """The shop without its batch job and its reports, in Shadow."""

    def __init__(self, shop):
        self.shop, self.kubectl = shop, shop.kube.kubectl

    def sql(self, statement, user="app"):
        psql = ("psql", f"--username={user}", "--dbname=shop", "--command", statement)
        self.kubectl("exec", "-n", "shop", "orders-0", "--", *psql)

    def pod(self, name, script, namespace="shop", cpu="100m"):
        login = "export PGHOST=orders.shop PGDATABASE=shop PGUSER=app PGPASSWORD=quickstart"
        image = self.shop.kube.get("pod", "orders-0", "shop")["spec"]["containers"][0]["image"]
        main = {"name": "main", "image": image, "command": ["bash", "-c", f"{login}; {script}"]}
        spec = {"containers": [main | {"resources": {"requests": {"cpu": cpu}}}]}
        spec |= {"restartPolicy": "Never", "terminationGracePeriodSeconds": 0}
        metadata = {"name": name, "namespace": namespace}
        self.shop.kube.apply(
            {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}
        )
        return name, namespace

    def finished(self, name, namespace):
        until(
            lambda: self.shop.kube.get("pod", name, namespace)["status"]["phase"] == "Succeeded",
            name,
        )

    def customers_p99_s(self, since_s, duration_s):
        """By pgbench's own log, whose columns 3 and 5 are the latency in µs and the end."""
        log = self.kubectl("exec", "-n", "shop", "customers", "--", "sh", "-c", "cat /tmp/seen.*")
        rows = map(str.split, log.splitlines()[:-1])
        during = [row[2] for row in rows if 0 <= int(row[4]) - since_s <= duration_s]
        return quantiles([int(us) / 1e6 for us in during if us != "skipped"], n=100)[-1]

    def neighbour(self):
        burn = f"for _ in $(seq 12); do timeout {STAGE_S} sha256sum /dev/zero & done; wait"
        self.kubectl("create", "namespace", "research")
        until(lambda: self.shop.kube.items("serviceaccounts", "research"), "an account")
        with self.resized("10m", "8"):
            self.finished(*self.pod("miner", burn, "research", cpu="900m"))

    def lock_holder(self):
        export = "SELECT pg_sleep(0.1), count(*) FROM generate_series(1, 90000)"
        self.sql(f"BEGIN; LOCK pgbench_history; {export} /*job:export*/; SELECT pg_sleep(12); END")

    def dashboard(self):
        query = "SELECT sum(n) FROM generate_series(1, 500000) n /*route:/board*/"
        run = f"echo '{query}' >/tmp/q; pgbench -n -f /tmp/q -c 40 -T {STAGE_S}"
        self.finished(*self.pod("dashboard", run))

    def throttling(self):
        with self.resized("60m", "60m"):
            time.sleep(STAGE_S)

    def bad_plan(self):
        self.sql("DROP INDEX by_code")
        time.sleep(STAGE_S)
        self.sql("CREATE INDEX by_code ON lookups (code)")

    def standby(self):
        change = "psql -qU postgres -c \"ALTER SYSTEM SET synchronous_standby_names = '{}'\" "
        change += "-c 'SELECT pg_reload_conf()' >/dev/null"
        flap = f"{change.format('absent')}; sleep 0.5; {change.format('')}; sleep 0.2"
        script = f"while ((SECONDS < {STAGE_S})); do {flap}; done"
        self.kubectl("exec", "-n", "shop", "orders-0", "--", "bash", "-c", script)

    @contextmanager
    def resized(self, *size):
        def resize(request, limit):
            resources = {"requests": {"cpu": request}, "limits": {"cpu": limit}}
            patch = {"spec": {"containers": [{"name": "postgres", "resources": resources}]}}
            resize = ("--subresource=resize", "--patch", json.dumps(patch))
            self.kubectl("patch", "pod", "orders-0", "-n", "shop", *resize)

        resize(*size)
        yield
        resize("250m", "8")


@pytest.mark.full
@pytest.mark.timeout(2400)
def test_six_incidents_are_named_ten_minutes_later_and_none_is_made_up_since(shop):
    stage = Stage(shop)
    small = {"resources": {"requests": {"cpu": "100m"}}}
    shop.install(operator=small, agent=small)
    shop.apply_policy("Shadow", p99=f"{1000 * SLO_S:.0f}ms")
    try:
        stage.kubectl("scale", "-n", "shop", "deploy/etl", "deploy/clients", "--replicas=0")
        stage.sql(
            "CREATE TABLE lookups AS SELECT n % 10000 AS code FROM generate_series(1, 1500000) n; "
            "CREATE INDEX by_code ON lookups (code); ANALYZE lookups"
        )
        stage.sql("ALTER ROLE app SET max_parallel_workers_per_gather = 0", "postgres")
        work = "SELECT count(*) FROM generate_series(1, 30000)"
        load = f"echo '{LOOKUP}' >/tmp/l; echo '{work}' >/tmp/w; pgbench -n -c 8 -R 100 -L 2000"
        mix = "-b simple-update@5 -f /tmp/l@2 -f /tmp/w@3"
        stage.pod("customers", f"{load} -T 3000 {mix} --log --log-prefix=/tmp/seen", cpu="250m")
        shop.agent()
        time.sleep(60)
        staged = {
            "Neighbour": (stage.neighbour, "research/miner, which no entry selects"),
            "LockHolder": (stage.lock_holder, "user app"),
            "SlowStatements": (stage.dashboard, "route /board"),
            "BadPlan": (stage.bad_plan, "as after a change of plan"),
            "NotCpu": (stage.standby, "IPC:SyncRep"),
            "Throttling": (stage.throttling, "limit of 0.06 cores"),
        }
        spans = {}
        for cause, (play, _) in staged.items():
            began_s = time.time()
            play()
            spans[cause] = began_s, time.time()
            time.sleep(20)
        quiet_s = time.time()
        time.sleep(LATER_S)

        print(shop.dbsched("explain", "orders-0", "--since=30m"))
        for cause, (_, words) in staged.items():
            worst = max(explain(shop, *spans[cause]), key=lambda each: each["duration_s"])
            assert (worst["cause"], words in worst["sentence"]) == (cause, True), worst
        # The cluster's own programs share these two CPUs, and now and then do slow the shop.
        unstaged = explain(shop, quiet_s)
        assert sum(each["duration_s"] for each in unstaged) < LATER_S / 10, unstaged
        assert stage.customers_p99_s(spans["LockHolder"][0], STAGE_S) > SLO_S
        for each in unstaged:
            assert stage.customers_p99_s(each["start_s"], each["duration_s"]) > SLO_S, each
    finally:
        stage.kubectl("delete", "--ignore-not-found", "namespace", "research")
        stage.kubectl("delete", "--ignore-not-found", "-f", MANIFEST)
        shop.baseline = None
