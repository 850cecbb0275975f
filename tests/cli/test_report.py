"""Reports from a real Prometheus."""

import socket
import time
from urllib.parse import urlsplit

import pytest

from testbed.cluster.network import GATEWAY
from testbed.prometheus import prometheus
from tests.cli import browser, history
from tests.cli.pods import pod
from tests.cli.site import entry

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def url():
    with prometheus(history.samples(time.time())) as url:
        yield url


@pytest.fixture
def site(site):
    site.apply(entry("orders", engine="postgresql"), entry("unseen"))
    return site


def test_each_database_gets_the_outlook_that_its_history_calls_for(site, url):
    report = site.json("report", "--prometheus", url)
    found = {each["database"]: each for each in report["databases"]}
    assert {name: each["advice"]["outlook"] for name, each in found.items()} == {
        "orders": "Enforce is likely to help",
        "billing": "Enforced",
        "etl": "This work gives way",
        "capped": "Raise its CPU limit first",
        "archive": "dbsched will not help",
        "unseen": "Too little is known",
        history.HOSTILE: "Too little is known",
    }
    assert "to I/O" in found["archive"]["advice"]["why"]
    assert found["archive"]["time"]["io_wait_s"] == pytest.approx(0.6 * 11 * 3600, rel=0.03)
    assert found["etl"]["time"]["lock_wait_s"] is None

    billing = found["billing"]
    # It was enforced in other hours than it was watched, which measures nothing.
    assert (billing["effects"], billing["gain"]) == ([], "The gain has not been measured.")
    assert "Set mode: Enforce" in found["orders"]["gain"]
    assert "of the 7d asked for" in billing["gaps"][0]
    assert "in 1 gap" in billing["gaps"][1]


def test_since_limits_the_history(site, url):
    report = site.json("report", "--since", "3h", "--prometheus", url)
    billing = next(each for each in report["databases"] if each["database"] == "billing")
    assert (billing["enforced_share"], billing["effects"], billing["gaps"]) == (1, [], [])


def test_the_prometheus_of_the_install_is_reached_through_the_api_server(site, url, tmp_path):
    server = pod("prometheus", {}, namespace="monitoring")
    site.add_pod(server | {"status": {"phase": "Running", "podIP": GATEWAY}})
    target = {"kind": "Pod", "name": "prometheus", "namespace": "monitoring"}
    ports, own = [{"port": 9090}], {"metadata": {"name": "prometheus"}}
    subset = {"addresses": [{"ip": GATEWAY, "targetRef": target}], "ports": ports}
    site.api.create("/api/v1/namespaces/monitoring/services", own | {"spec": {"ports": ports}})
    site.api.create("/api/v1/namespaces/monitoring/endpoints", own | {"subsets": [subset]})
    site.expose(9090, urlsplit(url).port)
    site.deploy("prometheus.url=http://prometheus.monitoring.svc:9090")

    result = site.dbsched("report", "--out", tmp_path / "report.html")
    assert "orders: Enforce is likely to help." in result.stdout
    page = (tmp_path / "report.html").read_text()
    assert "from Prometheus" in page
    assert "<img" not in page
    unwritable = site.dbsched("report", "--out", tmp_path / "no/report.html", exits=1)
    assert "cannot write" in unwritable.stderr


def test_a_prometheus_that_is_down_is_named_without_its_password(site):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://me:hunter2@127.0.0.1:{closed.getsockname()[1]}"
        named = site.dbsched("report", "--prometheus", url, exits=1)
        site.deploy(f"prometheus.url={url}")
        configured = site.dbsched("report", exits=1)
    assert "no answer from Prometheus" in named.stderr
    assert "there is no history to report on" in configured.stderr
    assert "Prometheus was not used" in configured.stderr
    assert "hunter2" not in named.output + configured.output
    site.deploy()


@pytest.mark.full
def test_a_browser_draws_the_page_and_keeps_names_as_text(site, url, tmp_path):
    width = 500
    page = site.dbsched("report", "--prometheus", url).stdout
    questions = """{
        names: [...page.querySelectorAll('#summary a')].map(link => link.innerText),
        foreign: page.querySelectorAll('img, script, link, iframe').length,
        requests: page.defaultView.performance.getEntriesByType('resource').length,
        width: page.documentElement.scrollWidth,
        bars: [...page.querySelectorAll('#database-1 rect.cpu-wait')].map(bar => [
            bar.getBoundingClientRect().height, page.defaultView.getComputedStyle(bar).fill]),
        prediction: page.querySelector('.prediction').innerText,
    }"""
    seen = browser.evaluate(page, questions, tmp_path, width)
    assert seen["names"][0] == "orders"
    assert history.HOSTILE in seen["names"]
    assert (seen["foreign"], seen["requests"], seen["width"]) == (0, 0, width)
    assert len([height for height, _ in seen["bars"] if height > 10]) > 50
    assert {fill for _, fill in seen["bars"]} == {"rgb(213, 94, 0)"}
    assert seen["prediction"].startswith("A prediction, not a measurement.")
