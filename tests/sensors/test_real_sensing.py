"""The sensor on the host's own kernel, and the rig that makes its pods."""

import os
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest

from dbsched_agent.inputs.pods import parse_pod
from dbsched_agent.sensors.sensor import Sensor
from dbsched_agent.targets import InForce
from dbsched_api.classes import WorkClass
from dbsched_control.snapshot import QosClass
from testbed.cgroups import Cgroup, Node
from testbed.hierarchy import CGROUP_ROOT
from tests.sensors.pods import managed

pytestmark = pytest.mark.slow
SPIN = ["sh", "-c", "while :; do :; done"]


@pytest.fixture
def node():
    with Node() as node:
        yield node


@pytest.fixture
def sensor():
    with closing(Sensor(CGROUP_ROOT)) as sensor:
        yield sensor


def sense_until(sensor, node, holds, changed=()):
    deadline = time.monotonic() + 60
    while True:
        pods = [parse_pod(each) for each in node.pod_list()["items"]]
        sensor.measure(pods, time.monotonic(), InForce(tids=changed))
        snapshot = sensor.snapshot([managed(pod, WorkClass.OLTP) for pod in pods], {})
        if snapshot.pods and holds(snapshot):
            return snapshot
        assert time.monotonic() < deadline, snapshot
        time.sleep(0.25)


def test_a_throttled_container_shows_its_limit_its_usage_and_its_wait(node, sensor):
    pod = node.add_pod("orders", 0.1, 0.1)
    pod.spawn(SPIN)

    def throttled(snapshot):
        (container,), tasks = snapshot.containers, snapshot.tasks
        measured = (container.usage_cores, tasks.usage_cores.sum())
        return container.throttled_share > 0.5 and all(0.05 < each < 0.2 for each in measured)

    snapshot = sense_until(sensor, node, throttled)
    assert snapshot.containers[0].limit_cores == 0.1
    assert snapshot.pods[0].qos_class is QosClass.GUARANTEED
    assert snapshot.pods[0].baseline_weight == pod.cgroup.weight()
    assert 0 < snapshot.busy_cores <= snapshot.cores
    assert 0 < snapshot.tasks.memory_share[0] < 0.01


def test_a_thread_that_gets_no_cpu_at_all_does_not_look_idle(node, sensor):
    pod = node.add_pod("orders", 0.1, 0.1)
    pinned = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]
    victim = pod.spawn([*pinned, "chrt", "--idle", "0", *SPIN])
    sense_until(sensor, node, lambda snapshot: snapshot.tasks.usage_cores.sum() > 0.05)
    pod.spawn([*pinned, *SPIN])

    def starved(snapshot):
        row = snapshot.tasks.tid.tolist().index(victim.pid)
        return snapshot.tasks.wakeups_per_s[row] == 0 and snapshot.tasks.wait_cores[row] == 1

    sense_until(sensor, node, starved, changed=[victim.pid])


def test_a_thread_is_known_by_the_id_that_its_own_namespace_gives_it(node, sensor):
    pod = node.add_pod("orders")
    pod.spawn(["sh", "-c", "printf 'a) (b' >/proc/self/comm; sleep 600 & wait"], own_pids=True)
    threads = sensor.threads(pod.uid)
    sense_until(sensor, node, lambda _: "sleep 600" in {t.title for t in threads.by_tid.values()})
    main, child = threads.by_ns_tid("main", 1), threads.by_ns_tid("main", 2)
    assert (threads.reread(main.tid).name, main.is_main) == ("a) (b", True)
    assert (child.parent_pid, child.is_main) == (main.tid, False)
    assert [main.tid, child.tid] == sorted(pod.main.cgroup.tids(), key=lambda tid: tid != main.tid)
    assert threads.cpu_s(main.tid) > 0


def test_a_sidecar_that_ends_before_the_api_says_so_takes_nothing_else_with_it(node, sensor):
    pod = node.add_pod("orders")
    sidecar = pod.add_container("exporter")
    sense_until(sensor, node, lambda snapshot: len(snapshot.containers) == 2)
    sidecar.stop()
    snapshot = sense_until(sensor, node, lambda _: True)
    assert ([each.id for each in snapshot.containers], sensor.problems) == ([pod.main.id], {})


def test_the_rig_leaves_nothing_when_its_owner_is_killed():
    Cgroup.own()
    program = (
        "from testbed.cgroups import Node; node = Node();"
        "node.add_pod('orders').spawn(['sh', '-c', 'echo $0; exec sleep 600', node.root.path]);"
        "input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", program], **pipes) as owner:
        root = Path(owner.stdout.readline().strip())
        assert root.is_dir()
        owner.kill()
        # The pipe closes when the pod's process and the janitor have both ended.
        owner.stdout.read()
    assert not root.exists()
