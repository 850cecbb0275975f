import pytest

from testbed.cgroups import Node
from testbed.postgres import Postgres

SETTINGS = {"autovacuum": "off", "deadlock_timeout": "1h", "max_prepared_transactions": 2}
SETTINGS["wal_level"] = "logical"


@pytest.fixture(autouse=True)
def hurry(monkeypatch):
    """Shorten the pauses between polls. Every timeout stays as it is."""
    for name in (
        "engine.RETRY_S",
        "histograms.SCRAPE_S",
        "web.REFUSED_RETRY_S",
        "login.LONGEST_BACKOFF_S",
        "postgresql.engine.REFRESH_S",
        "session_engine.SLOWEST_POLL_S",
        "clickhouse.engine.POLL_S",
        "clickhouse.engine.LOG_POLL_S",
    ):
        monkeypatch.setattr(f"dbsched_agent.engines.{name}", 0.05)


@pytest.fixture(scope="module")
def node():
    with Node() as node:
        yield node


@pytest.fixture(scope="module")
def servers(node):
    started = {}

    def server(major, tls=False):
        if (major, tls) not in started:
            pod = node.add_pod(f"db-{len(started)}")
            db = Postgres(major, container=pod.main, own_pids=True, tls=tls, settings=SETTINGS)
            db.pod, started[major, tls] = pod, db
        return started[major, tls]

    yield server
    for db in started.values():
        db.__exit__()


@pytest.fixture(params=[15, 18])
def db(servers, request):
    return servers(request.param)


@pytest.fixture
def latest(servers):
    return servers(18)
