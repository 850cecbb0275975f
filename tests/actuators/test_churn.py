"""Nothing is kept of pods and threads that have gone. `bench.scale.churn` runs ten thousand."""

import gc
import os
from collections import deque

import pytest

from dbsched_agent.actuators.drift import HOLD_OFF_S
from dbsched_control.plan import PriorityLevel
from tests.actuators.worlds import plan


def entries(*roots):
    """How many items there are in all the collections that our objects hold."""
    collections = (dict, set, list, tuple, deque)
    seen, queue, count = set(), list(roots), 0
    for each in queue:
        ours = type(each).__module__.startswith("dbsched_")
        if id(each) not in seen and (ours or isinstance(each, collections)):
            seen.add(id(each))
            is_attributes = isinstance(each, dict) and all(map(str.isidentifier, map(str, each)))
            count += len(each) if isinstance(each, collections) and not is_attributes else 0
            queue += gc.get_referents(each)
    return count


def come_and_go(world):
    pods = [world.node.add_pod(f"db{index}", 1, 2) for index in range(4)]
    tids = [world.spawn(pod) for pod in pods]
    wanted = plan(
        [(pod, 10) for pod in pods],
        caps=[(pod, 0.5) for pod in pods],
        levels=[(tid, PriorityLevel.IDLE) for tid in tids],
        confined=[(tid, world.cpus(pods[0])[:1]) for tid in tids],
    )
    assert len(world.tick(wanted).changes) == 4 * len(pods)
    world.fork(tids[0], "child")
    pods[1].cgroup.set_weight(77)
    pods[2].resize(2, 2)
    pods[3].restart()
    world.tick(wanted)
    for pod in pods:
        world.node.remove_pod(pod)
    for _ in range(3):
        world.now_s += HOLD_OFF_S
        world.tick(plan())
    descriptors = len(os.listdir("/proc/self/fd"))
    return entries(world.sensor, world.actuator), world.journal_records(), descriptors


# The real hierarchy is shared, and the sensor remembers where the pods of its last walk were.
@pytest.mark.parametrize("world", ["fake-v1", "fake-v2"], indirect=True)
def test_maps_journal_and_descriptors_return_to_their_size(world):
    first = come_and_go(world)
    assert [come_and_go(world) for _ in range(3)] == [first] * 3
