"""What the agent serves and keeps: metrics, live state, history and traces."""

import gzip
import json
import logging
import os
import re
import subprocess
from pathlib import Path

import pytest
from aiohttp.test_utils import TestClient, TestServer
from prometheus_client.parser import text_string_to_metric_families

from dbsched_agent import logs
from dbsched_agent.engines import Instance
from dbsched_agent.telemetry import metrics
from dbsched_agent.telemetry.archive import Archive
from dbsched_agent.telemetry.server import application
from dbsched_api.classes import WorkClass
from dbsched_api.live import NodeState, read_history
from dbsched_api.trace import read_trace
from dbsched_operator import server as operator_server
from testbed import tools
from tests.agent.harness import EPOCH_S, revision

MANUAL = Path(__file__).parents[2] / "docs/metrics.md"
ODD_NAME = 'a"b\\c\n<script>ü'


async def get(app, path):
    async with TestClient(TestServer(app)) as client:
        response = await client.get(path)
        return response.status, await response.read()


async def served(harness, path):
    status, body = await get(application(harness.reporter), path)
    assert status == 200
    return body


async def every_metric(harness):
    harness.orders.instance = Instance("replica", replication_lag_s=0.5)
    harness.add_pod("etl", WorkClass.BACKGROUND, 0, 0, ODD_NAME)
    harness.schedule(revision(), revision(slo="40ms"), role="Shadow")
    harness.set(stops=frozenset(["database.other"]))
    harness.etl.broken = True
    await harness.run(3)
    return (await served(harness, "/metrics")).decode()


async def test_the_manual_lists_every_metric_as_it_is_served(harness):
    rows, text = set(), await every_metric(harness)
    for family in text_string_to_metric_families(text):
        if family.name.startswith("dbsched_"):
            name = family.name + ("_total" if family.type == "counter" else "")
            own = set(family.samples[0].labels) - {"le"}
            if own >= (of_pod := {"database", "namespace", "pod"}):
                own -= of_pod
            names = ", ".join(f"`{label}`" for label in sorted(own))
            rows.add(f"| `{name}` | {names} | {family.documentation} |".replace("|  |", "| |"))
    assert len(rows) == len(metrics.HELP) + 2, "the scene must give every metric, and histograms"

    of_agent, _, of_operator = MANUAL.read_text().partition("## The operator")
    assert {line for line in of_agent.splitlines() if line.startswith("| `dbsched_")} == rows
    _, body = await get(operator_server.application(lambda: None, list), "/metrics")
    named = re.findall(r"^# HELP (dbsched_\w+)", body.decode(), re.MULTILINE)
    assert set(re.findall(r"^\| `(dbsched_\w+)`", of_operator, re.MULTILINE)) == set(named)


@pytest.mark.slow
async def test_promtool_finds_no_fault_with_the_metrics(harness):
    command = [tools.program("promtool"), "check", "metrics"]
    text = await every_metric(harness)
    done = subprocess.run(command, input=text, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout + done.stderr) == (0, "")


async def test_a_name_stays_text_in_metrics_and_live_state(harness):
    families = text_string_to_metric_families(await every_metric(harness))
    assert ODD_NAME in {each.labels.get("pod") for family in families for each in family.samples}
    state = NodeState.model_validate_json(await served(harness, "/live"))
    assert f"default/{ODD_NAME}" in {pod.pod for pod in state.pods}


def test_a_log_record_is_one_line_of_json_even_with_a_traceback(capsys, monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])
    monkeypatch.setattr(logging.root, "level", logging.root.level)
    monkeypatch.setattr(logging, "captureWarnings", lambda _: None)
    logs.configure()
    logging.getLogger("a").error("%s", ODD_NAME, exc_info=KeyError("k"), extra={"pod": "p"})
    (line,) = capsys.readouterr().err.splitlines()
    expected = {"level": "ERROR", "logger": "a", "message": ODD_NAME, "pod": "p"}
    assert json.loads(line).items() >= expected.items()


async def test_the_agent_is_ready_only_after_a_tick_that_could_decide(harness):
    harness.schedule(revision())
    for status in (503, 503, 200):
        assert (await get(application(harness.reporter), "/readyz"))[0] == status
        await harness.run(1)


async def test_counters_add_up_what_was_measured_and_survive_a_new_revision(harness):
    harness.schedule(revision(mode="Shadow"))
    await harness.run(11)
    harness.schedule(revision())
    await harness.run(10)
    oltp = {"pod": "orders", "class": "oltp"}
    assert harness.metric("dbsched_cpu_usage_seconds_total", **oltp) == pytest.approx(0.4 * 20)
    assert harness.metric("dbsched_operations_total", **oltp) == 100 * 20
    assert harness.metric("dbsched_slo_violations_total", **oltp) == pytest.approx(20)
    assert harness.metric("dbsched_watched_seconds_total", pod="orders") == 20
    assert harness.metric("dbsched_enforced_seconds_total", pod="orders") == 9
    assert harness.metric("dbsched_operations_total", pod="etl") is None, "unknown, not zero"


async def test_history_and_traces_are_kept_in_shadow_and_across_a_restart(harness):
    harness.schedule(revision(mode="Shadow"))
    await harness.run(66)
    await harness.loop.close()
    harness.restart()
    await harness.run(6)

    history = read_history(await served(harness, "/history"))
    assert [(each.duration_s, each.revision) for each in history] == [
        (60, None),
        (5, None),
        (5, None),
    ]
    orders = next(each for each in history[0].databases if each.database == "orders")
    assert orders.enforced_s == 0 < orders.would_change_s
    assert orders.classes["oltp"].cpu_wait_s == pytest.approx(0.3 * 60)

    trace = await served(harness, "/trace")
    frames = read_trace(trace)
    assert sum(frame.duration_s for frame in frames) == 70
    assert frames[0].time_s == EPOCH_S
    load = frames[0].pods[0].classes["oltp"]
    assert (load.usage_cores, load.operations_per_s, load.slo_s) == (0.4, 100, 0.05)
    assert b"default" not in gzip.decompress(trace), "a trace names no pod or namespace"
    assert (await get(application(harness.reporter), "/trace?since=yesterday"))[0] == 400


async def test_a_folder_that_takes_no_history_costs_only_the_history(harness, caplog):
    harness.state.trace.touch()
    harness.schedule(revision())
    await harness.run(35)
    assert harness.plan.weights
    assert caplog.text.count("will have gaps") == 1


def lines_in(archive, since_s=0):
    return gzip.decompress(b"".join(archive.read(since_s, b""))).splitlines()


def test_an_archive_keeps_to_its_size_and_loses_only_the_oldest(tmp_path):
    archive, lines = Archive(tmp_path, most_bytes=32_000, most_age_s=1e9), []
    for second in range(400):
        lines.append(b"%d %s" % (second, os.urandom(120).hex().encode()))
        archive.append(lines[-1] + b"\n", second)
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) <= 32_000
    kept = lines_in(archive)
    assert 100 < len(kept) < 400
    assert kept == lines[-len(kept) :]
    assert set(lines[380:]) <= set(lines_in(archive, since_s=380)) <= set(lines[370:])


def test_an_archive_forgets_what_is_older_than_its_age(tmp_path):
    archive = Archive(tmp_path, most_bytes=1 << 20, most_age_s=640)
    for second in range(0, 1000, 20):
        archive.append(b"%d\n" % second, second)
    assert 300 <= int(lines_in(archive)[0]) <= 340


def test_half_a_line_left_by_a_crash_spoils_no_other(tmp_path):
    Archive(tmp_path, 1 << 20, 1e9).append(b"first\nhal", 1)
    archive = Archive(tmp_path, 1 << 20, 1e9)
    assert lines_in(archive) == [b"first"]
    archive.append(b"second\n", 2)
    assert lines_in(archive) == [b"first", b"second"]


async def test_rules_are_reported_as_matched_for_good_or_as_unmatched_after_a_while(
    harness, monkeypatch
):
    monkeypatch.setattr("dbsched_agent.accounting.matches.UNMATCHED_AFTER_S", 40)
    rules = [{"class": "olap", "processName": name} for name in ("report", "typo", "new")]
    stable, candidate = (
        revision(orders={"rules": rules[:2]}),
        revision(orders={"rules": rules[::-1]}),
    )
    report, typo, new = (rule.key for rule in candidate.databases[0].rules[::-1])
    harness.schedule(stable, candidate, role="Shadow")
    await harness.run(5)
    for view in harness.orders.engine.views:
        view.matched_rules.add(0)
    await harness.run(20)
    (found,) = harness.status.rules
    assert (set(found.matched), found.unmatched) == ({report, new}, ())

    harness.schedule(stable)
    harness.change_pod(harness.orders, ip="127.0.0.2")
    await harness.run(60)
    (found,) = harness.status.rules
    assert (set(found.matched), found.unmatched) == ({report, new}, (typo,))
