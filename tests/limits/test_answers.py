"""Servers whose answers are huge, endless or malformed."""

import gzip
import json
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import repeat

import pytest

from dbsched_cli.agents import Agents
from dbsched_cli.cluster import connect
from dbsched_cli.errors import Failure
from dbsched_cli.report import prometheus
from tests.analysis.test_checks import read as read_check
from tests.cli.shop import agent_pod

pytestmark = pytest.mark.slow

MEGABYTE = b" " * (1 << 20)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        listing = "/pods?" in self.path
        pods = {"metadata": {}, "items": [agent_pod("agent", "a")]}
        self.send_response(200)
        if self.server.encoding and not listing:
            self.send_header("Content-Encoding", self.server.encoding)
        self.end_headers()
        with suppress(ConnectionError):
            for part in [json.dumps(pods).encode()] if listing else self.server.parts():
                self.wfile.write(part)

    do_POST = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url, server.encoding = f"http://127.0.0.1:{server.server_port}", None
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def cluster(server, tmp_path):
    config = {
        "current-context": "it",
        "contexts": [{"name": "it", "context": {"cluster": "it"}}],
        "clusters": [{"name": "it", "cluster": {"server": server.url}}],
    }
    (file := tmp_path / "kubeconfig").write_text(json.dumps(config))
    with connect(None, str(file)) as cluster:
        yield cluster


@pytest.mark.parametrize("encoding", [None, "gzip"])
def test_a_huge_answer_is_cut_off_at_its_limit(server, cluster, encoding):
    part = gzip.compress(MEGABYTE) if encoding else MEGABYTE
    server.parts, server.encoding = lambda: repeat(part, 200), encoding
    agents = Agents(cluster, "dbsched")
    with pytest.raises(Failure, match="over the limit of 8 MiB"):
        agents.state("a")
    with pytest.raises(Failure, match="over the limit of 64 MiB"):
        list(agents.history("a", 0))
    with pytest.raises(Failure, match="over the limit of 64 MiB"):
        prometheus.read_history(cluster, server.url, 0, 3600)
    assert "TooLarge" in read_check(server.url, "up").error


def test_a_history_that_unzips_to_500_mb_is_refused(server, cluster):
    server.parts = lambda: repeat(gzip.compress(MEGABYTE), 500)
    with pytest.raises(Failure, match=r"agent on a .* line 1: over the limit"):
        list(Agents(cluster, "dbsched").history("a", 0))


def test_an_answer_that_trickles_does_not_hold_up_the_operator(server):
    server.parts = lambda: (time.sleep(0.05) or b" " for _ in range(400))
    assert "did not answer within 1s" in read_check(server.url, "up", timeout_s=1).error


@pytest.mark.parametrize(
    "body",
    [
        b"[" * 100_000,
        b'{"status": "success", "data": {"result": [{"metric": {}, "values": [[1e999, "1"]]}]}}',
        b'{"status": "success", "data": {"result": [{"metric": 1, "values": [[]]}]}}',
    ],
    ids=["deep", "infinite", "shapeless"],
)
def test_what_is_no_answer_of_prometheus_is_an_error_and_no_crash(server, cluster, body):
    server.parts = lambda: [body]
    with pytest.raises(Failure, match="no answer from Prometheus"):
        prometheus.read_history(cluster, server.url, 0, 3600)
    assert "not a Prometheus answer" in read_check(server.url, "up").error
