"""The dashboard and the alerts, against a real Prometheus that scrapes the real pods."""

import json
import re

import pytest
import requests
import yaml

from testbed import tools
from testbed.cluster.kube import run
from testbed.cluster.release import CHART, NAMESPACE
from testbed.janitor import Janitor
from testbed.prometheus import prometheus
from tests.cluster.shop import until

pytestmark = pytest.mark.cluster

DASHBOARD = json.loads((CHART / "files/dashboard.json").read_text())
ALERTS = yaml.safe_load((CHART / "files/alerts.yaml").read_text())


def job(pod, proxy):
    """With the labels that the chart's PodMonitor gives."""
    (port,) = (p for p in pod["spec"]["containers"][0]["ports"] if p["name"] == "metrics")
    target = f"{pod['metadata']['name']}:{port['containerPort']}"
    return {
        "job_name": f"dbsched-{pod['metadata']['labels']['app.kubernetes.io/component']}",
        "scrape_interval": "2s",
        "honor_labels": True,
        "metrics_path": f"/api/v1/namespaces/{NAMESPACE}/pods/{target}/proxy/metrics",
        "static_configs": [{"targets": [proxy], "labels": {"node": pod["spec"]["nodeName"]}}],
    }


@pytest.fixture
def jobs(enforcing):
    with Janitor() as janitor:
        log = janitor.folder("dbsched-proxy-") / "log"
        only_metrics = f"--accept-paths=^/api/v1/namespaces/{NAMESPACE}/pods/[^/]+/proxy/metrics$"
        command = [tools.program("kubectl"), "proxy", "--port=0", only_metrics]
        janitor.spawn(command, log, env=enforcing.kube.env)
        proxy = until(lambda: re.search(r"127\.0\.0\.1:\d+", log.read_text()), "a proxy")[0]
        yield [job(pod, proxy) for pod in (enforcing.agent(), *enforcing.release.pods("operator"))]


def dashboard_queries():
    for panel in DASHBOARD["panels"]:
        for target in panel.get("targets", ()):
            query = target["expr"].replace("$__rate_interval", "5m")
            yield query.replace("$database", "orders|etl").replace("$node", ".+")
    for variable in DASHBOARD["templating"]["list"]:
        if found := re.fullmatch(r"label_values\((\w+), (\w+)\)", variable["query"]):
            yield f'{found[1]}{{{found[2]}!=""}}'


def alert_selectors():
    """Every series that an alert reads, with its label matchers."""
    for rule in ALERTS["groups"][0]["rules"]:
        yield from re.findall(r"\b(?:dbsched_\w+|up)(?:\{.*?\})?", rule["expr"])


def test_every_panel_and_alert_finds_its_series(enforcing, jobs):
    with prometheus(jobs=jobs) as url:

        def answers(query):
            response = requests.get(f"{url}/api/v1/query", params={"query": query}, timeout=60)
            assert response.ok, response.text
            return response.json()["data"]["result"]

        def wait_for(queries):
            for query in queries:
                until(lambda query=query: answers(query), f"an answer to {query}")

        wait_for(dashboard_queries())
        for each in jobs:
            text = requests.get(
                f"http://{each['static_configs'][0]['targets'][0]}{each['metrics_path']}",
                timeout=60,
            ).text
            assert run(tools.program("promtool"), "check", "metrics", stdin=text) == ""

        # Two series exist only while something is amiss.
        enforcing.dbsched("stop", "etl", "--timeout=0s")
        enforcing.kube.kubectl("delete", "secret", "orders-monitor", "--namespace", NAMESPACE)
        wait_for(f"last_over_time({selector}[5m])" for selector in alert_selectors())
