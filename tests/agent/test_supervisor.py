"""Whatever becomes of the agent, its changes do not outlive it. `bench.safety` has the times."""

import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from testbed.agent import Agent
from testbed.cluster.kube import eventually
from testbed.load import spin
from tests.agent.harness import revision
from tests.agent.shop import UNTOUCHED, priority, spec

SCHED_DEADLINE = 6


@pytest.fixture
def own(shop):
    """The agent's pod."""
    pod = shop.node.add_pod("dbsched", 1, qos="Guaranteed")
    pod.add_container("supervisor")
    yield pod
    shop.node.remove_pod(pod)


@pytest.mark.slow
def test_a_killed_agent_leaves_nothing_behind_not_even_an_inherited_demotion(shop):
    with Agent(shop.node, spec()) as agent:
        shop.freeze_enforcing(agent.start())
        heir = shop.fork_from_report()
        assert priority(heir) != UNTOUCHED
        os.killpg(agent.process.pid, signal.SIGKILL)
        agent.process.wait()
        eventually(shop.restored, "the pods to be restored", 30)
        eventually(lambda: not agent.supervisors(), "the supervisor to leave")
        assert agent.logs("the agent has gone, so the supervisor has restored the node")


@pytest.mark.slow
def test_a_supervisor_apart_outlives_the_agents_container_and_serves_the_next_agent(shop, own):
    with Agent(shop.node, spec(), wrap=own.main.command) as agent:
        supervisor = agent.supervise_apart(own.containers[1].command)
        for _ in range(2):
            agent.start().wait_until(shop.enforced, "weights and a demotion")
            assert not psutil.Process(agent.process.pid).children()
            own.main.kill_all()
            agent.process.wait()
            eventually(shop.restored, "the pods to be restored", 30)

        agent.start().wait_until(shop.enforced, "weights and a demotion")
        # The kubelet stops all of a pod's containers at once, and may then have to kill the agent.
        supervisor.terminate()
        agent.wait_ticks(2)
        agent.stop(signal.SIGKILL)
        assert supervisor.wait(30) == 0
        assert shop.restored()


@pytest.mark.slow
def test_a_new_agent_may_start_before_the_old_one_is_dead(shop):
    with Agent(shop.node, spec()) as agent:
        agent.start().wait_until(shop.enforced, "weights and a demotion")
        agent.process.send_signal(signal.SIGKILL)
        agent.start().wait_ticks(2)
        agent.wait_until(shop.enforced, "the new agent to enforce")
        assert not agent.metric("dbsched_outside_writes_total")
        assert agent.stop() == 0
        assert shop.restored()


@pytest.mark.slow
def test_a_supervisor_that_is_killed_is_replaced(shop):
    with Agent(shop.node, spec()) as agent:
        agent.start()
        (first,) = agent.supervisors()
        first.kill()
        agent.wait_until(lambda: set(agent.supervisors()) - {first}, "another supervisor")
        agent.wait_ticks(2)
        agent.wait_until(shop.enforced, "weights and a demotion")
        agent.stop(signal.SIGKILL)
        eventually(shop.restored, "the pods to be restored", 30)


@pytest.mark.slow
def test_a_frozen_agent_loses_its_settings(shop):
    with Agent(shop.node, spec()) as agent:
        shop.freeze_enforcing(agent.start())
        eventually(shop.restored, "the pods to be restored", 60)
        agent.stop(signal.SIGKILL)


@pytest.mark.slow
def test_an_agent_that_its_neighbours_starve_is_given_cpu_time_to_tick_and_to_stop(shop, own):
    def reserved():
        return os.sched_getscheduler(agent.process.pid) & 0xFF == SCHED_DEADLINE

    with Agent(shop.node, spec(), wrap=own.main.command) as agent:
        agent.start().wait_until(shop.enforced, "weights and a demotion")
        crowd = shop.node.add_pod("crowd", 250, qos="Guaranteed")
        try:
            own.resize(0.002, None)
            spin(crowd.main, 2 * os.cpu_count())
            agent.wait_until(reserved, "a reservation")
            agent.wait_ticks(2)
            assert agent.stop() == 0
            assert shop.restored()
        finally:
            shop.node.remove_pod(crowd)


def test_being_suspended_for_a_while_is_no_signal_to_stop():
    script = "from dbsched_agent.linux.signals import arrives; print(); print(arrives({15}, 0.3))"
    with subprocess.Popen([sys.executable, "-uc", script], stdout=subprocess.PIPE) as waiter:
        waiter.stdout.readline()
        time.sleep(0.05)
        waiter.send_signal(signal.SIGSTOP)
        time.sleep(0.35)
        waiter.send_signal(signal.SIGCONT)
        assert waiter.stdout.read() == b"False\n"


async def test_nothing_is_changed_while_no_supervisor_could_undo_it(harness):
    harness.schedule(revision())
    await harness.run(5)
    assert harness.plan.threads

    harness.supervised = False
    await harness.run(1)
    assert not harness.plan.threads
    assert "Unsupervised" in harness.reasons()

    harness.supervised = True
    await harness.run(5)
    assert harness.plan.threads
    assert "Unsupervised" not in harness.reasons()
