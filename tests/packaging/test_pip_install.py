"""`pip install`, as a user does it: into a new environment, far from the checkout."""

import json
import sys
import zipfile
from pathlib import Path

import pytest

from dbsched_api import bundle
from testbed import tools
from testbed.agent import Agent
from testbed.cgroups import Node
from testbed.cluster.kube import run
from testbed.janitor import Janitor

pytestmark = pytest.mark.slow

CHECKOUT = Path(__file__).parents[2]
DRAW_EVERY_TEST_FAMILY = """
from dbsched_training.twin import evaluation, families, run
print(len([family.draw(0) for family in families.families("test")]))
"""


@pytest.fixture(scope="module")
def home():
    with Janitor() as janitor:
        folder = janitor.folder("dbsched-pip-")
        run(sys.executable, "-m", "venv", "--without-pip", folder / "venv")
        yield folder


@pytest.fixture(scope="module")
def repository(home):
    """A clone of what a commit of the working tree would hold."""
    git = ("git", f"--git-dir={home / 'bare'}", f"--work-tree={CHECKOUT}")
    author = ("-c", "user.name=test", "-c", "user.email=test@localhost")
    run("git", "init", "--bare", home / "bare")
    run(*git, "add", "--all")
    run(*git, *author, "commit", "--no-gpg-sign", "--no-verify", "--message=The working tree")
    run("git", "clone", home / "bare", home / "clone")
    return home / "clone"


@pytest.fixture(scope="module")
def wheel(home, repository):
    """Built from the source archive, as a release is."""
    run(sys.executable, "-m", "build", "--outdir", home / "dist", repository)
    (built,) = (home / "dist").glob("*.whl")
    return built


@pytest.fixture(scope="module", params=["wheel", "git"])
def venv(request, home, repository, wheel):
    pip = (sys.executable, "-m", "pip", "--python", home / "venv/bin/python")
    pinned = ("--constraint", repository / "requirements.lock")
    source = wheel if request.param == "wheel" else f"git+{repository.as_uri()}"
    run(*pip, "install", "--no-compile", *pinned, source)
    yield home / "venv"
    run(*pip, "uninstall", "--yes", "dbsched")


def test_the_wheel_holds_every_file_of_every_package(repository, wheel):
    wanted = {
        str(file.relative_to(package.parent))
        for package in repository.glob("*/dbsched_*")
        for file in package.rglob("*")
        if file.is_file()
    }
    wanted.add("dbsched_agent/linux/bpf/requests.o")
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == wanted


def test_there_is_no_torch_and_the_twin_finds_its_scenarios(venv):
    assert not list(venv.glob("lib/*/site-packages/torch*"))
    assert int(run(venv / "bin/python", "-I", "-c", DRAW_EVERY_TEST_FAMILY)) > 0
    assert run(venv / "bin/kubectl-dbsched", "--version").startswith("dbsched ")


def test_the_build_has_compiled_the_sensor(venv):
    tools.require_root("loading an eBPF program")
    tools.apt("libbpf1")
    load = "from dbsched_agent.linux.bpf.requests import Requests; print(Requests().events())"
    assert run(venv / "bin/python", "-I", "-c", load).strip() == "[]"


def test_the_agent_runs_the_bundled_model(venv):
    def installed(command):
        return ["env", "--ignore-environment", f"--chdir={venv}", "bin/dbsched", *command[1:]]

    def entry(name, work_class):
        pods = {"namespace": "default", "podSelector": {"matchLabels": {"app": name}}}
        return {"name": name, "engine": "generic", "class": work_class} | pods

    spec = {"databases": [entry("orders", "oltp"), entry("etl", "background")]}
    with Node() as node, Agent(node, spec, wrap=installed) as agent:
        for name in ("orders", "etl"):
            node.add_pod(name).spawn(["sleep", "infinity"])
        agent.start()

        def answered():
            live = agent.live()
            return len(live.pods) == 2 and live.fallback in (None, "Uncertain") and live

        assert agent.wait_until(answered, "an answer of the model").model == bundle.digest_of(
            bundle.builtin()
        )
        assert agent.stop() == 0


@pytest.mark.full
@pytest.mark.parametrize("venv", ["wheel"], indirect=True)
def test_evaluate_runs(venv):
    report = json.loads(run(venv / "bin/dbsched", "evaluate", "--model=hdrl", "--json"))
    assert 0 < report["weightedViolationRate"] < 1
