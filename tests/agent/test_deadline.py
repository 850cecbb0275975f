from types import SimpleNamespace

import pytest

from dbsched_agent.revisions.deadline import LOGGED_AFTER, TimedPolicy
from dbsched_control.plan import Fallback


@pytest.mark.parametrize(
    ("fallback", "failing"),
    [(Fallback.BOOST, False), (Fallback.OVERLOAD, False), (Fallback.UNCERTAIN, True)],
)
async def test_a_model_that_the_guard_sets_aside_is_not_a_failing_one(
    fallback, failing, caplog, monkeypatch
):
    monkeypatch.setattr("dbsched_agent.revisions.deadline.DEADLINE_S", 60)
    answer = SimpleNamespace(fallback=fallback, error=None)
    policy = TimedPolicy(SimpleNamespace(allocate=lambda _: answer))
    busy = SimpleNamespace(snapshot=SimpleNamespace(time_s=0), classes=SimpleNamespace(quiet=False))
    for _ in range(LOGGED_AFTER):
        assert (await policy.allocate(busy, hurry=lambda: False)).fallback is fallback
    assert (bool(policy.set_aside), bool(caplog.records)) == (failing, failing)
