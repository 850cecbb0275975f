"""The commands that ask a real agent, through the API server's proxy."""

import json
import os
import pty
import re
import signal
import subprocess
from urllib.parse import urlsplit

import pytest

from dbsched_cli.starter import draft
from dbsched_cli.starter.survey import survey
from testbed.agent import DBSCHED
from testbed.prometheus import prometheus
from tests.cli.pods import SERVERS, pod
from tests.cli.site import CORE, HOME

pytestmark = pytest.mark.slow


@pytest.fixture
def contended(shop):
    with shop.contention():
        yield


def etl_weight(shop):
    return shop.etl.cgroup.weight()


@pytest.mark.usefixtures("contended")
def test_in_shadow_explain_says_what_enforce_would_do_and_top_shows_the_latency(shop):
    shop.apply("Shadow")

    def foreseen():
        found = shop.site.dbsched("explain", "etl", exits=None).stdout
        return "weight  etl" in found and found

    explained = shop.until(foreseen, "a setting in Shadow")
    assert "only watched" in explained
    assert "Settings that Enforce would make" in explained
    row = r"shop/orders +watched.* oltp .* 10us +\d+% +ebpf"

    def measured():
        shop.postgres.sql("SELECT 1")
        return re.search(row, shop.site.dbsched("top").stdout)

    shop.until(measured, "a latency")
    assert "oltp is over its SLO" in " ".join(shop.site.json("explain", "shop/orders")["diagnosis"])


def test_a_lock_chain_is_shown_with_the_ids_that_the_database_uses(shop):
    shop.apply("Shadow")
    with shop.lock_chain() as (holder, waiter):
        chain = rf"shop/orders pid {holder} holds a lock: olap.*\n.* pid {waiter} waits: oltp"
        shop.until(lambda: re.search(chain, shop.site.dbsched("top", "rig").stdout), "the chain")
        shop.until(
            lambda: "Locks hold up 1 session" in shop.site.dbsched("explain", "orders").stdout,
            "the explanation",
        )
        shop.until(
            lambda: f"<strong>pid {holder}, olap" in shop.site.dbsched("report").stdout, "the page"
        )


@pytest.mark.usefixtures("contended")
def test_explain_matches_the_kernel_and_stop_and_rollback_return_once_it_is_restored(shop):
    site = shop.site
    for undo, redo in ((["stop"], ["stop", "--clear"]), (["rollback"], ["retry"])):
        shop.apply("Enforce")
        shop.until(lambda: etl_weight(shop) != shop.baseline, "a weight to shift")

        def agrees():
            found = site.json("explain", "etl")
            weights = [(s["baseline"], s["value"]) for s in found["pod"]["settings"]]
            written = [each["new"] for each in found["changes"] if each["knob"] == "weight"]
            now = str(etl_weight(shop))
            return (str(shop.baseline), now) in weights and written[-1:] == [now]

        shop.until(agrees, "explain to agree with the kernel")
        assert re.search(
            r"in force(?s:.*)the pod +weight: \d+ -> \d+", site.dbsched("explain", "etl").stdout
        )
        site.dbsched(*undo)
        assert etl_weight(shop) == shop.baseline
        site.dbsched(*redo)


def test_explain_says_why_a_pod_is_left_alone(shop):
    shop.apply("Shadow")
    shop.site.add_pod(pod("web", {"app": "web"}, node="rig"))
    assert "no entry of databases" in shop.site.dbsched("explain", "web", exits=1).stderr
    assert "there is no pod 'wbe'" in shop.site.dbsched("explain", "wbe", exits=1).stderr
    shop.site.dbsched("stop", "orders")
    assert "because of dbsched stop" in shop.site.dbsched("explain", "orders", exits=1).stderr
    shop.site.dbsched("stop", "orders", "--clear")


def test_doctor_names_a_refused_login_and_a_missing_grant_and_the_role_from_init_cures_them(shop):
    def checked(exits):
        result = shop.site.dbsched("doctor", exits=None)
        return result.stdout * (result.exit_code == exits)

    login = {"metadata": {"name": "new"}, "stringData": {"username": "dbsched", "password": "it's"}}
    shop.site.api.create(f"{CORE}/secrets", login)
    shop.apply("Shadow", connection={"secretName": "new", "port": shop.postgres.port})
    shop.until(lambda: "WrongPassword" in checked(exits=1), "the refusal")

    advice = draft.commented("databases", survey(SERVERS["acid"]), HOME)
    shop.postgres.sql(f"\\set password 'it''s'\n{re.search('CREATE ROLE.*', advice)[0]}")
    shop.until(lambda: "sessions and locks" in checked(exits=0), "the role to work")
    shop.postgres.sql("REVOKE pg_monitor FROM dbsched")
    shop.until(lambda: "GRANT pg_monitor TO" in checked(exits=1), "the missing grant")
    shop.apply("Shadow")


def test_a_report_reads_the_agents_or_a_prometheus_that_scrapes_them(shop):
    def orders(*options):
        result = shop.site.dbsched("report", "--since=1h", "-o=json", *options, exits=None)
        report = json.loads(result.stdout or "{}")
        found = [each for each in report.get("databases", ()) if each["database"] == "orders"]
        return (
            found and all(found[0]["time"][key] is not None for key in found[0]["time"]) and report
        )

    shop.apply("Shadow")
    own = shop.until(orders, "the agent's history")
    assert own["source"] == "the agents' own records"
    assert "a node that has left took its records" in own["gaps"][0]
    assert not any("gain" in gap for gap in own["gaps"])
    gains = {each["database"]: each["gain"] for each in own["databases"]}
    assert "Set mode: Enforce" in gains["orders"]
    assert "no gain of its own" in gains["etl"]
    assert len(own["headroom"]) == 1
    targets = [{"targets": [urlsplit(shop.agent.url).netloc]}]
    job = {"job_name": "agent", "scrape_interval": "1s", "static_configs": targets}
    with prometheus(jobs=[job]) as url:
        scraped = shop.until(lambda: orders("--prometheus", url), "two scrapes")
    assert scraped["source"] == "Prometheus"
    assert {each["database"] for each in scraped["databases"]} == {"orders", "etl"}


def test_on_a_terminal_top_redraws_and_gives_the_screen_back(shop):
    ours, theirs = pty.openpty()
    with subprocess.Popen(
        [DBSCHED, "top"],
        env=shop.site.plane.env | {"TERM": "xterm", "COLUMNS": "120", "LINES": "40"},
        stdout=theirs,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as top:
        os.close(theirs)
        screen = b""
        try:
            while screen.count(b"Classes") < 2:
                screen += os.read(ours, 1 << 16)
        finally:
            top.send_signal(signal.SIGINT)
        while b"\x1b[?1049l" not in screen:
            screen += os.read(ours, 1 << 16)
    os.close(ours)
    assert top.returncode == 0
