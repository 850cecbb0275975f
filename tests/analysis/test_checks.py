import socket

import pytest

from dbsched_api.rollout import PrometheusCheck
from dbsched_operator.analysis import QueryResult
from dbsched_operator.prometheus import Prometheus
from testbed.prometheus import prometheus
from tests.analysis.canary import Canary, database

CHECK = PrometheusCheck(name="checkout", query="p99", min=0.001, max=0.25)


def checked(reading):
    canary = Canary(lambda *_: [database()], prometheus=[CHECK])
    canary.readings = lambda on, elapsed_s: {"checkout": reading(on, elapsed_s)}
    return canary.decide()


def test_a_check_within_bounds_passes_and_one_blip_is_forgiven():
    assert checked(lambda on, s: QueryResult((0.1, 9 if s == 100 else 0.2))).verdict == "Passed"


@pytest.mark.parametrize(("value", "words"), [(0.3, "0.3 is above 0.25"), (0, "0 is below 0.001")])
def test_any_series_out_of_bounds_fails(value, words):
    status = checked(lambda on, s: QueryResult((0.1, value)))
    assert (status.verdict, status.message) == ("Failed", f"checkout: {words} (3 of 3 failures)")


def test_the_stable_turns_of_a_switchback_do_not_clear_a_check():
    assert checked(lambda on, s: QueryResult((1.0 if on else 0.1,))).verdict == "Failed"


def test_a_check_with_no_value_never_passes():
    status = checked(lambda on, s: QueryResult(error="the query gives no value"))
    assert (status.verdict, status.reason) == ("Failed", "NoData")
    assert "check checkout: the query gives no value" in status.message


def read(url, query, nodes=(), timeout_s=30):
    check = PrometheusCheck(name="check", query=query, max=1.0)
    return Prometheus(url, timeout_s).read([check], nodes)["check"]


def test_a_prometheus_that_is_missing_down_or_hung_gives_a_cause_and_no_password():
    assert "prometheus.url" in read(None, "up").error
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        url = f"http://user:secret@127.0.0.1:{server.getsockname()[1]}"
        assert read(url, "up").error == "Prometheus cannot be reached (ConnectionError)"
        server.listen()
        assert "did not answer" in read(url, "up", timeout_s=0.05).error


@pytest.mark.slow
def test_a_real_prometheus_is_understood():
    def sample(node, value):
        return f'label_replace(vector({value}), "node", "{node}", "", "")'

    with prometheus() as url:
        assert read(url, "1 + 1").values == (2,)
        assert sorted(read(url + "/", f"{sample('a', 3)} or {sample('b', '0/0')}").values) == [3]
        assert read(url, "vector(1) / 0").values == (float("inf"),)
        assert read(url, "no_such_metric") == QueryResult((), "the query gives no value")
        assert "parse error" in read(url, "rate(").error
        assert "matrix" in read(url, "vector(1)[1m:10s]").error
        assert "HTTP 404" in read(url + "/elsewhere", "1").error
        for node, is_canary in (("db.1", True), ("dbx1", False), ("db.10", False)):
            marked = f'label_replace({sample(node, 1)}, "canary", "yes", "node", "$nodes")'
            query = f'{marked} and on (canary) label_replace(vector(1), "canary", "yes", "", "")'
            assert bool(read(url, query, ["db.1", "other"]).values) == is_canary
