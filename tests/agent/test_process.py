"""The agent as a process: how it refuses to start, and what happens when it is stuck."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from typer.testing import CliRunner

from dbsched_agent.state import JOURNAL_COPIES, Lock, Party, StateDir
from dbsched_cli.main import app
from testbed.agent import DBSCHED, Agent
from tests.agent.shop import spec


def hang(agent):
    """Opening a pipe that nobody writes to blocks the loop's thread in the kernel."""
    os.mkfifo(agent.folder / "pipe")
    (agent.folder / "pipe").replace(agent.pods_file)


def modules_of(module):
    script = f"import sys, {module}; print(*sys.modules)"
    return subprocess.check_output([sys.executable, "-c", script], text=True).split()


def after_mounting(script):
    """For `Agent`: first run this, with mounts of its own and the state folder as $0."""

    def wrap(command):
        folder = command[command.index("--state-dir") + 1]
        return ["unshare", "--mount", "sh", "-ec", f'{script}; exec "$@"', folder, *command]

    return wrap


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
    loaded = modules_of("dbsched_agent.main")
    assert "dbsched_agent.actuators.actuator" in loaded
    assert not {"numpy", "pydantic", "aiohttp", "onnxruntime"}.intersection(loaded)


@pytest.mark.slow
def test_the_agent_never_loads_the_client_that_builds_an_object_for_every_field():
    typed = ("kubernetes.client.models.", "kubernetes.client.api.")
    assert not [name for name in modules_of("dbsched_agent.program") if name.startswith(typed)]


def test_restore_does_not_call_a_mistyped_folder_a_success(tmp_path, monkeypatch):
    monkeypatch.setattr("dbsched_agent.logs.configure", lambda: None)
    missing = CliRunner().invoke(app, ["restore", "--state-dir", str(tmp_path / "typo")])
    assert missing.exit_code == 1
    assert "typo is not a folder" in missing.output
    assert "no journal" in CliRunner().invoke(app, ["restore", "--state-dir", str(tmp_path)]).output


@pytest.mark.slow
def test_a_tree_without_cgroups_is_a_problem_and_no_crash(tmp_path):
    with Agent(spec=spec(), arguments=["--cgroup-root", tmp_path]) as agent:
        agent.pods_file.write_text('{"items": []}')
        assert [each.reason for each in agent.start().live().problems] == ["NoCpuController"]


@pytest.mark.slow
def test_a_second_agent_is_refused_the_state_folder():
    with Agent(spec=spec()) as agent:
        agent.state_dir.mkdir()
        with closing(Lock(StateDir(agent.state_dir), Party.AGENT)):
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
        agent.crash() if fate is signal.SIGKILL else agent.process.send_signal(fate)
        subprocess.run([DBSCHED, "restore", "--state-dir", agent.state_dir], check=True)
        assert shop.restored()
        agent.stop(signal.SIGKILL)
        agent.start().wait_ticks(1)
        assert shop.restored(), "the off switch outlasts the agent"


@pytest.mark.full
def test_a_torn_journal_still_brings_back_the_first_originals(shop):
    with Agent(shop.node, spec()) as agent:
        agent.start().wait_until(shop.enforced, "weights and a demotion")
        agent.crash()
        for journal in agent.state_dir.glob("journal*"):
            with journal.open("ab") as file:
                file.write(b'{"half a rec')
        agent.start()
        assert agent.stop() == 0
        assert shop.restored()


@pytest.mark.full
def test_a_full_disk_stops_all_changes_until_there_is_room_and_a_lost_journal_is_replaced(shop):
    fill = 'mkdir "$0"; mount -t tmpfs -o size=256k none "$0"; fallocate -l 256k "$0/filler"'
    with Agent(shop.node, spec(), wrap=after_mounting(fill)) as agent:
        agent.start().wait_until(lambda: any(pod.settings for pod in agent.live().pods), "a plan")
        assert agent.metric("dbsched_problems", reason="JournalFault")
        assert agent.metric("dbsched_pod_enforced") == 0
        assert shop.restored()
        folder = Path(f"/proc/{agent.process.pid}/root{agent.state_dir}")
        (folder / "filler").unlink()
        agent.wait_until(shop.enforced, "weights and a demotion")

        for name in JOURNAL_COPIES:
            (folder / name).unlink()
        agent.wait_until(StateDir(folder).holds_journal, "a new journal")
        assert agent.stop() == 0
        assert shop.restored()


@pytest.mark.full
def test_a_crash_is_undone_from_a_disk_that_has_turned_read_only(shop):
    script = 'if [ -d "$0" ]; then mount --bind -o ro "$0" "$0"; fi'
    with Agent(shop.node, spec(), wrap=after_mounting(script)) as agent:
        agent.start().wait_until(shop.enforced, "weights and a demotion")
        agent.crash()
        agent.start().wait_ticks(2)
        assert shop.restored()
        assert agent.metric("dbsched_problems", reason="JournalFault")


@pytest.mark.full
@pytest.mark.parametrize("moment", ["change", "listening"])
def test_sigterm_in_the_start_that_follows_a_crash_leaves_nothing(shop, moment):
    with Agent(shop.node, spec()) as agent:
        agent.start().wait_until(shop.enforced, "weights and a demotion")
        agent.crash()
        before = len(agent.logs(moment))
        agent.start(wait=False).wait_until(lambda: len(agent.logs(moment)) > before, moment)
        assert agent.stop() == 0
        assert shop.restored()
