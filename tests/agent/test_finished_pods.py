"""Pods that end, seen by the real loop and the real sensor, on real cgroups and virtual time."""

from dataclasses import replace

import pytest

from dbsched_agent.inputs.pods import parse_pod
from dbsched_agent.sensors.sensor import Sensor
from testbed.cgroups import Node, why_unavailable
from tests.agent.harness import Harness, revision

pytestmark = pytest.mark.skipif(bool(why_unavailable()), reason=str(why_unavailable()))


class Kubelet(Harness):
    """Its pods are manifests, which change in the order in which a kubelet changes them."""

    def __init__(self, node, folder, monkeypatch):
        self.node, self.manifests = node, {}
        super().__init__(folder, monkeypatch, writes=False)
        monkeypatch.undo()
        self.actors.clear()
        self.sensor = Sensor(node.root.path)
        self.sensor.failing = False
        self.restart()

    def set(self, **fields):
        pods = tuple(map(parse_pod, self.manifests.values()))
        self._inputs = replace(self._inputs, pods=pods, **fields)

    def start(self, name, restart_policy="Always", helper=False):
        pod = self.node.add_pod(name, labels={"app": "etl"})
        if helper:
            pod.add_container("helper")
        self.manifests[name] = pod.manifest()
        self.manifests[name]["spec"]["restartPolicy"] = restart_policy
        self.set()
        return pod

    def exited(self, pod, code=0):
        status = self.manifests[pod.name]["status"]
        status["conditions"] = [{"type": "Ready", "status": "False"}]
        status["containerStatuses"][0]["state"] = {"terminated": {"exitCode": code}}
        self.set()

    def phase(self, pod, phase):
        self.manifests[pod.name]["status"]["phase"] = phase
        self.set()

    def upsets(self):
        """All that was held against the entry since its first pod warmed up."""
        rows = [row for window in self.windows[2:] for row in window.databases]
        assert rows
        return {
            *(row.tainted for row in rows if row.tainted),
            *("FailedProbe" for row in rows if row.failed_probes),
            *(event.reason for event in self.events),
        }


@pytest.fixture
async def kubelet(tmp_path, monkeypatch):
    with Node() as node:
        kubelet = Kubelet(node, tmp_path, monkeypatch)
        kubelet.start("etl")
        kubelet.schedule(revision())
        yield kubelet
        await kubelet.loop.close()
        kubelet.sensor.close()


@pytest.mark.parametrize("phase", ["Succeeded", "Failed"])
async def test_a_finished_pod_is_not_data(kubelet, phase):
    job = kubelet.start("job", "Never")
    kubelet.node.remove_pod(job)
    kubelet.phase(job, phase)
    await kubelet.run(61)
    assert kubelet.upsets() == set()
    assert [(each.name, each.pods) for each in kubelet.status.databases] == [("etl", 1)]


async def test_nor_is_a_pod_that_never_starts(kubelet):
    stuck = kubelet.start("stuck")
    kubelet.manifests[stuck.name]["status"] = {"phase": "Pending"}
    kubelet.set()
    await kubelet.run(61)
    assert kubelet.upsets() == set()


@pytest.mark.parametrize(
    ("restart_policy", "code", "phase"),
    [("Never", 1, "Failed"), ("OnFailure", 0, "Succeeded"), ("Always", 137, "Failed")],
    ids=["fails", "completes", "is evicted"],
)
async def test_nor_is_a_pod_whose_cgroups_go_before_its_status_says_that_it(
    kubelet, restart_policy, code, phase
):
    pod = kubelet.start("job", restart_policy)
    await kubelet.run(25)
    kubelet.node.remove_pod(pod)
    await kubelet.run(4)
    kubelet.exited(pod, code)
    await kubelet.run(3)
    kubelet.phase(pod, phase)
    await kubelet.run(30)
    assert kubelet.upsets() == set()
    assert [each.pods for each in kubelet.status.databases] == [1]


async def test_one_container_of_a_job_may_finish_before_another(kubelet):
    job = kubelet.start("job", "Never", helper=True)
    await kubelet.run(25)
    job.main.stop()
    await kubelet.run(2)
    kubelet.exited(job)
    await kubelet.run(30)
    assert kubelet.upsets() == set()
    assert [each.pods for each in kubelet.status.databases] == [2]


async def test_a_cron_job_never_taints_its_entry_however_short_its_runs(kubelet):
    await kubelet.run(20)
    for number, length_s in enumerate([6, 0, 1, 9]):
        job = kubelet.start(f"job-{number}", "Never")
        await kubelet.run(length_s)
        kubelet.node.remove_pod(job)
        await kubelet.run(3)
        kubelet.exited(job)
        await kubelet.run(8)
    assert kubelet.upsets() == set()


@pytest.mark.parametrize("restart_policy", ["Always", "Never"])
async def test_a_pod_that_is_said_to_run_on_without_cgroups_is_reported(kubelet, restart_policy):
    pod = kubelet.start("lost", restart_policy)
    await kubelet.run(25)
    kubelet.node.remove_pod(pod)
    await kubelet.run(40)
    assert kubelet.upsets() == {"CgroupNotFound", "Unseen"}


async def test_a_job_that_will_be_tried_again_has_not_finished(kubelet):
    job = kubelet.start("job", "OnFailure")
    kubelet.exited(job, code=1)
    await kubelet.run(3)
    assert [each.pods for each in kubelet.status.databases] == [2]


async def test_a_job_is_counted_apart_from_the_servers_of_its_entry(kubelet):
    kubelet.start("job", "Never")
    await kubelet.run(25)
    assert [row.role for row in kubelet.windows[-1].databases] == ["", "job"]
