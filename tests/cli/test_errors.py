"""Every command says what is wrong with the cluster, in words, and exits with 1."""

import json
import socket
import subprocess
import sys

import pytest

from dbsched_cli.main import COMMANDS
from testbed.cluster.pki import Authority
from tests.cli.pods import pod
from tests.cli.site import dbsched

STEERING = [["promote"], ["pause"], ["resume"], ["rollback"], ["retry"], ["stop"]]
LOOKING = [["status"], ["top"], ["explain", "orders"], ["report"]]
EVERY = [["init"], ["doctor"], *LOOKING, *STEERING]


def test_help_imports_nothing_heavy():
    script = (
        "import sys; from dbsched_cli.main import app\n"
        "for words in [[], *([name] for name in sys.argv[1:])]:\n"
        "    app([*words, '--help'], standalone_mode=False)\n"
        "print(*sys.modules, file=sys.stderr)"
    )
    command = [sys.executable, "-c", script, *COMMANDS]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stdout.count("Usage:") == len(COMMANDS) + 1
    heavy = {"kubernetes", "numpy", "scipy", "rich", "requests", "jinja2", "yaml", "aiohttp"}
    assert not heavy & set(done.stderr.split())


@pytest.mark.parametrize("command", EVERY, ids=lambda command: command[0])
def test_no_kubeconfig_and_no_server(command, tmp_path):
    missing = dbsched(*command, kubeconfig=tmp_path / "none", exits=1)
    assert f"there is no kubeconfig at {tmp_path / 'none'}" in missing.stderr
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        server = f"https://127.0.0.1:{closed.getsockname()[1]}"
        kubeconfig = Authority(tmp_path / "pki").kubeconfig(server, "someone")
        down = dbsched(*command, "--kubeconfig", kubeconfig, kubeconfig=tmp_path / "none", exits=1)
    assert f"cannot reach the API server at {server}: " in down.stderr
    assert "Connection refused" in down.stderr
    assert not down.stdout


@pytest.mark.parametrize("content", ["users: [{token: hunter2", "hunter2", "[hunter2]", "a: \xff"])
def test_a_damaged_kubeconfig_is_not_quoted(content, tmp_path):
    (kubeconfig := tmp_path / "config").write_bytes(content.encode("latin-1"))
    message = dbsched("status", kubeconfig=kubeconfig, exits=1).stderr
    assert "cannot use the kubeconfig" in message
    assert "hunter2" not in message


@pytest.mark.parametrize(
    "command", [["report", "--since", "7"], ["report", "--since", "5s"], ["stop", "--timeout", "x"]]
)
def test_a_bad_duration_is_a_usage_error(command, tmp_path):
    assert command[1] in dbsched(*command, kubeconfig=tmp_path / "none", exits=2).stderr


@pytest.mark.slow
def test_without_the_crds(bare):
    bare.add_pod(pod("orders", {}))
    for command in LOOKING + STEERING:
        assert "dbsched is not installed" in bare.dbsched(*command, exits=1).stderr
    checks = bare.json("doctor", exits=1)["checks"]
    assert {check["reason"] for check in checks} == {"CrdMissing", "NotInstalled"}


@pytest.mark.slow
def test_without_rights_or_a_valid_login(site, tmp_path):
    nobody = site.plane.kubeconfig_for("nobody")
    for command in EVERY:
        result = site.dbsched(*command, kubeconfig=nobody, exits=1)
        assert 'User "nobody" cannot' in result.output
        assert "not installed" not in result.output
    config = json.loads(nobody.read_text())
    config["users"][0]["user"] = {"token": "expired"}
    (expired := tmp_path / "config").write_text(json.dumps(config))
    assert (
        "log in to the cluster again" in site.dbsched("status", kubeconfig=expired, exits=1).stderr
    )


@pytest.mark.slow
def test_the_context_chooses_the_cluster(site, tmp_path):
    config = json.loads(site.plane.kubeconfig.read_text())
    stranger = json.loads(site.plane.kubeconfig_for("nobody").read_text())["users"][0]
    config["users"].append(stranger | {"name": "nobody"})
    config["contexts"].append({"name": "other", "context": {"cluster": "rig", "user": "nobody"}})
    (both := tmp_path / "config").write_text(json.dumps(config | {"current-context": "other"}))
    site.dbsched("status", kubeconfig=both, exits=1)
    site.dbsched("status", "--context", "rig", kubeconfig=both)
    site.dbsched("--context", "rig", "--kubeconfig", both, "status", kubeconfig=tmp_path / "none")
    unknown = site.dbsched("status", "--context", "rug", kubeconfig=both, exits=1)
    assert "there is no context 'rug'; did you mean 'rig'?" in unknown.stderr
