"""Old certificates under Python 3.13, revoked tokens, and IPv6."""

import os
import socket
import subprocess
import sys
from http.client import HTTPConnection
from pathlib import Path

import pytest

from testbed.cluster.kube import eventually
from testbed.janitor import Janitor
from tests.packaging.test_chart import render
from tests.platforms.old_cluster import old_cluster

pytestmark = pytest.mark.slow

STRICT = [sys.executable, Path(__file__).with_name("strict_dbsched.py")]
PLAIN = [Path(sys.executable).with_name("dbsched")]
CLIENTS = ("kopf", "dbsched-operator")


@pytest.fixture
def cluster(tmp_path):
    with old_cluster(tmp_path / "cluster") as cluster:
        yield cluster


@pytest.fixture
def start_operator(cluster, tmp_path):
    def start(dbsched, *flags):
        env = environment(cluster)
        command = [*dbsched, "operator", "--namespace=dbsched", *flags]
        process = janitor.spawn(command, tmp_path / "log", env=env)

        def until(probe, what):
            eventually(lambda: process.poll() is not None or probe(), what, 60)
            assert process.poll() is None, (tmp_path / "log").read_text()[-3000:]

        return until

    with Janitor() as janitor:
        yield start


def environment(cluster):
    own = {"KUBECONFIG": str(cluster.kubeconfig), "REQUESTS_CA_BUNDLE": str(cluster.authority)}
    return own | {name: os.environ[name] for name in os.environ.keys() & {"PYTHONPATH"}}


def strictly(cluster, *arguments):
    env = environment(cluster)
    return subprocess.run([*STRICT, *arguments], env=env, capture_output=True, text=True).stderr


def both_log_in_with(token, cluster):
    return lambda: all((client, token) in cluster.served for client in CLIENTS)


def test_python_3_13_reaches_a_cluster_whose_certificates_have_no_key_identifiers(cluster):
    assert "found no database in any namespace" in strictly(cluster, "init")


def test_the_operator_and_kopf_reach_it_too(cluster, start_operator):
    until = start_operator(STRICT)
    until(both_log_in_with("first", cluster), "both clients")


def test_a_report_reaches_a_prometheus_that_such_an_authority_vouches_for(cluster):
    assert "has none of dbsched's metrics" in strictly(
        cluster, "report", "--prometheus", cluster.url
    )


def test_the_authority_and_the_host_name_are_still_checked(cluster, tmp_path):
    with old_cluster(tmp_path / "other", certified="127.0.0.2") as other:
        assert "IP address mismatch" in strictly(other, "init")
        cluster.authority.write_bytes(other.authority.read_bytes())
    assert "certificate verify failed" in strictly(cluster, "init")
    assert not cluster.served


def test_the_operator_outlives_a_token_that_is_revoked_before_the_next_arrives(
    cluster, start_operator
):
    until = start_operator(PLAIN)
    until(both_log_in_with("first", cluster), "both clients")
    cluster.revoked.add("first")
    until(lambda: cluster.refused.count(("kopf", "first")) >= 3, "kopf to keep trying")
    cluster.token.write_text("second")
    until(both_log_in_with("second", cluster), "the new token")


def test_with_the_charts_address_the_operator_answers_probes_over_ipv4_and_ipv6(start_operator):
    pod = render()["Deployment", "dbsched-operator"]["spec"]["template"]["spec"]
    (listen,) = (word for word in pod["containers"][0]["args"] if word.startswith("--listen"))
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]

    def healthy(address):
        connection = HTTPConnection(address, port, timeout=30)
        try:
            connection.request("GET", "/healthz")
            return connection.getresponse().status == 200
        except ConnectionRefusedError:
            return False
        finally:
            connection.close()

    until = start_operator(PLAIN, listen.replace("8080", str(port)))
    until(lambda: healthy("127.0.0.1"), "the operator to listen")
    until(lambda: healthy("::1"), "an answer over IPv6")
