"""The agent as a process: how it refuses to start, and what happens when it is stuck."""

import os
import signal
import socket
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from bench.rig.agent import DBSCHED, Agent
from dbsched_agent.state import StateDir
from dbsched_cli.main import app
from tests.agent.shop import spec


def hang(agent):
    """Opening a pipe that nobody writes to blocks the loop's thread in the kernel."""
    os.mkfifo(agent.folder / "pipe")
    (agent.folder / "pipe").replace(agent.pods_file)


def answers(agent):
    try:
        return bool(agent.get("/healthz", timeout_s=2))
    except TimeoutError:
        return False


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "give --policy and --pods"),
        (["--policy", "p"], "give both --policy and --pods"),
        (["--policy", "p", "--pods", "q", "--listen", "9464"], "is not HOST:PORT"),
    ],
)
def test_wrong_arguments_are_named(arguments, cause):
    env = {"KUBERNETES_SERVICE_HOST": None, "COLUMNS": "200", "TERM": "dumb"}
    result = CliRunner().invoke(app, ["agent", *arguments], env=env)
    assert result.exit_code == 2
    assert cause in result.output


def test_restoring_loads_no_library_that_could_be_slow_or_broken():
    script = "import sys, dbsched_agent.main; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "dbsched_agent.actuate.actuator" in loaded
    assert not {"numpy", "pydantic", "aiohttp", "onnxruntime"}.intersection(loaded)


@pytest.mark.slow
def test_restore_does_not_call_a_mistyped_folder_a_success(tmp_path):
    command = [DBSCHED, "restore", "--state-dir", tmp_path / "typo"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 1
    assert "typo is not a folder" in done.stderr


@pytest.mark.slow
def test_a_second_agent_is_refused_the_state_folder():
    with Agent(spec=spec()) as agent:
        agent.state_dir.mkdir()
        with StateDir(agent.state_dir).try_lock():
            assert agent.start(wait=False).process.wait(60) == 1
        assert "another agent is using the state folder" in agent.output()


@pytest.mark.full
def test_a_port_in_use_is_named_and_nothing_is_changed(shop):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        with Agent(shop.node, spec(), arguments=["--listen", address]) as agent:
            assert agent.start(wait=False).process.wait(60) == 1
            assert f"cannot listen on {address}" in agent.output()
            assert not agent.audit()


@pytest.mark.full
def test_a_shadow_only_agent_changes_nothing_under_an_enforcing_policy(shop):
    with Agent(shop.node, spec(), arguments=["--shadow-only"]) as agent:
        agent.start().wait_until(lambda: any(pod.settings for pod in agent.live().pods), "a plan")
        assert shop.restored()
        assert {pod.hands_off for pod in agent.live().pods} == {"the agent may not write"}


@pytest.mark.slow
def test_a_loop_that_hangs_is_restarted_and_restores(shop):
    with Agent(shop.node, spec(), arguments=["--hang-seconds", "3"]) as agent:
        agent.start().wait_until(shop.enforced, "weights and a demotion")
        pid = agent.process.pid
        hang(agent)
        agent.wait_until(shop.restored, "the pods to be restored")
        assert agent.logs("the loop hangs; restarting to restore")
        assert agent.process.pid == pid
        agent.stop(signal.SIGKILL)


@pytest.mark.full
def test_sigterm_restores_even_while_the_loop_hangs(shop):
    with Agent(shop.node, spec(), arguments=["--hang-seconds", "600"]) as agent:
        agent.start().wait_until(shop.enforced, "weights and a demotion")
        hang(agent)
        agent.wait_until(lambda: not answers(agent), "the loop to hang")
        assert agent.stop() == 0
        assert agent.logs("the loop did not stop; restoring from the journal")
        assert shop.restored()


@pytest.mark.full
@pytest.mark.parametrize("fate", [signal.SIGSTOP, signal.SIGKILL])
def test_restore_works_beside_a_frozen_or_dead_agent(shop, fate):
    with Agent(shop.node, spec()) as agent:
        agent.start().wait_until(shop.enforced, "weights and a demotion")
        agent.process.send_signal(fate)
        subprocess.run([DBSCHED, "restore", "--state-dir", agent.state_dir], check=True)
        assert shop.restored()
        agent.stop(signal.SIGKILL)
        agent.start().wait_ticks(1)
        assert shop.restored(), "the latch outlasts the agent"


@pytest.mark.full
def test_a_torn_journal_still_brings_back_the_first_originals(shop):
    with Agent(shop.node, spec()) as agent:
        agent.start().wait_until(shop.enforced, "weights and a demotion")
        agent.stop(signal.SIGKILL)
        for journal in agent.state_dir.glob("journal*"):
            with journal.open("ab") as file:
                file.write(b'{"half a rec')
        agent.start()
        assert agent.stop() == 0
        assert shop.restored()
