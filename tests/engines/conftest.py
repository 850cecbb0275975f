import pytest


@pytest.fixture(autouse=True)
def hurry(monkeypatch):
    """Shorten the pauses between polls. Every timeout stays as it is."""
    for name in (
        "engine.RETRY_S",
        "histograms.SCRAPE_S",
        "login.LONGEST_BACKOFF_S",
        "postgresql.engine.CENSUS_S",
        "postgresql.engine.SLOWEST_POLL_S",
        "clickhouse.engine.POLL_S",
        "clickhouse.engine.LOG_POLL_S",
    ):
        monkeypatch.setattr(f"dbsched_agent.engines.{name}", 0.05)
