"""What the agent leaves undone, and gives back, while its node has nothing to do."""

import asyncio
from dataclasses import replace

import pytest

from dbsched_agent import heap, pace
from tests.agent.harness import revision
from tests.waiting import until


def work(harness, usage, wait):
    for actor in harness.actors.values():
        actor.durations_s = []
        actor.tasks[:] = [replace(task, usage=usage, wait=wait) for task in actor.tasks]


@pytest.fixture
async def idle(harness):
    work(harness, 0.01, 0.0)
    harness.schedule(revision())
    await harness.run(3)
    assert harness.loop.idle()
    return harness


@pytest.mark.parametrize(
    "news",
    [
        pytest.param(lambda harness: work(harness, 0.3, 0.0), id="load"),
        pytest.param(lambda harness: harness.set(stops=frozenset({"fleet"})), id="an off switch"),
        pytest.param(lambda harness: harness.change_pod(harness.etl, terminating=True), id="a pod"),
    ],
)
async def test_news_ends_idleness_before_the_next_tick(idle, news):
    news(idle)
    assert not idle.loop.idle()


async def test_a_node_with_a_candidate_or_a_change_in_force_is_never_idle(idle):
    idle.schedule(revision(), revision(slo="40ms"))
    await idle.run(3)
    assert not idle.loop.idle()

    idle.schedule(revision())
    work(idle, 0.6, 1.0)
    await idle.run(3)
    work(idle, 0.01, 0.0)
    await idle.run(70)
    assert idle.plan.weights
    assert not idle.loop.idle()


async def test_an_idle_node_has_every_other_tick_and_every_heartbeat(idle, monkeypatch):
    monkeypatch.setattr(pace, "TICK_S", 0.001)
    ticks = []
    driving = asyncio.create_task(
        pace.drive(idle.loop, idle.reporter, lambda: ticks.append(idle.reporter.ticks), bool)
    )
    await until(lambda: len(ticks) > 40)
    driving.cancel()
    await asyncio.wait([driving])
    assert (ticks[9] - ticks[0], ticks[40] - ticks[20]) == (9, 10)


def test_memory_is_handed_back_once_after_most_pods_have_gone(monkeypatch):
    collected, follower = [], heap.Heap()
    for tick, pods in enumerate([5, 0, 400, 300, 400, 100, 100, 100, 90, 90]):
        monkeypatch.setattr(heap.gc, "collect", lambda at=tick: collected.append(at))
        follower.follow(pods, now_s=40 * tick)
    assert collected == [7]
