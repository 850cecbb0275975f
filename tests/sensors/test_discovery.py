"""Every layout that kubelets and runtimes make, as a tree of plain files."""

import os
import shutil
from contextlib import closing
from dataclasses import replace

import pytest

from dbsched_agent.actuators import cgroup_knobs
from dbsched_agent.actuators.report import Report
from dbsched_agent.inputs.pods import parse_pod
from dbsched_agent.linux import cgroupfs
from dbsched_agent.linux.cgroupfs import child_weights
from dbsched_agent.linux.machine import Machine
from dbsched_agent.pods import ContainerInfo, PodInfo
from dbsched_agent.sensors.sensor import Sensor
from dbsched_api.classes import WorkClass
from dbsched_control.plan import Plan, Reason, Setting
from dbsched_control.snapshot import QosClass
from tests.actuators.fake import make_cgroup
from tests.sensors.pods import managed

UID = "0b5e7d1c-9f3a-4c21-8d44-6a1f0e2b7c90"
U_ID = UID.replace("-", "_")
ID = "c0ffee" * 10 + "abcd"
POD = PodInfo(UID, "shop", "orders-1", UID, (ContainerInfo("db", ID, request_cores=2),))

LAYOUTS = {
    "cgroupfs": lambda qos: f"kubepods/{qos}/pod{UID}",
    "systemd": lambda qos: slices("", "kubepods", qos),
    "kind": lambda qos: slices("kubelet.slice", "kubelet-kubepods", qos),
    "kind in docker": lambda qos: f"docker/{'ab' * 32}/kubelet/kubepods/{qos}/pod{UID}",
}
RUNTIMES = {
    "cgroupfs": [ID, f"crio-{ID}"],
    "systemd": [f"cri-containerd-{ID}.scope", f"crio-{ID}.scope", f"docker-{ID}.scope"],
}
QOS = {"": QosClass.GUARANTEED, "burstable": QosClass.BURSTABLE, "besteffort": QosClass.BEST_EFFORT}


def slices(above, top, qos):
    parent = f"{top}-{qos}" if qos else top
    return (
        f"{above}/{top}.slice/{f'{parent}.slice' if qos else ''}/{parent}-pod{U_ID}.slice".lstrip(
            "/"
        )
    )


def make(root, path, v2=True):
    """A cgroup, its parent and the top of its hierarchy."""
    make_cgroup(root, v2)
    make_cgroup((root / path).parent, v2)
    return make_cgroup(root / path, v2)


@pytest.fixture
def sense(tmp_path):
    sensors = []

    def sense(pod=POD, root=tmp_path, machine=None, **entry):
        sensors.append(sensor := Sensor(root, machine))
        for now_s in (1.0, 2.0):
            sensor.measure([pod], now_s)
        return sensor, sensor.snapshot([managed(pod, WorkClass.OLTP, **entry)], {})

    yield sense
    for sensor in sensors:
        sensor.close()


@pytest.mark.parametrize("v2", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_pod_is_found_in_every_qos_class_under_every_runtime(tmp_path, sense, layout, v2):
    names = RUNTIMES["systemd" if ".slice" in LAYOUTS[layout]("") else "cgroupfs"]
    for qos, qos_class in QOS.items():
        for name in names:
            root = tmp_path / f"{qos}{name}"
            top = root if v2 else root / "cpu,cpuacct"
            folder = make(top, f"{LAYOUTS[layout](qos)}/{name}", v2)
            sensor, snapshot = sense(root=root)
            files = sensor.targets[UID]
            assert os.path.dirname(files.weight) == str(folder.parent)
            assert os.path.dirname(files.containers[0].thread_list) == str(folder)
            assert (snapshot.pods[0].qos_class, snapshot.weight_range[0]) == (
                qos_class,
                1 if v2 else 2,
            )


def test_v1_controllers_may_be_mounted_apart_with_pods_at_different_depths(tmp_path, sense):
    make(tmp_path / "cpu", f"a/kubepods/pod{UID}/{ID}", v2=False)
    account = make(tmp_path / "cpuacct", f"b/c/kubepods/pod{UID}/{ID}", v2=False)
    (make_cgroup(tmp_path / "unified", v2=True) / "cgroup.controllers").write_text("hugetlb")
    for root in (tmp_path, tmp_path / "cpu"):
        (container,) = sense(root=root)[0].targets[UID].containers
        assert (container.usage, container.cpuset) == (str(account / "cpuacct.usage"), None)


def test_a_static_pod_is_found_by_its_hash(tmp_path, sense):
    make(tmp_path, f"kubepods/pod{'5d' * 16}/{ID}")
    annotations = {"kubernetes.io/config.hash": "5d" * 16}
    mirror = {
        "metadata": {"name": "etcd", "uid": UID, "annotations": annotations},
        "status": {"containerStatuses": [{"name": "db", "containerID": f"containerd://{ID}"}]},
    }
    assert sense(parse_pod(mirror))[1].pods[0].uid == UID


def test_of_two_nodes_static_pods_the_one_with_our_container_is_ours(tmp_path, sense):
    make(tmp_path, f"docker/a/kubepods/pod{UID}/{'0' * 64}")
    ours = make(tmp_path, f"docker/b/kubepods/pod{UID}/{ID}")
    assert sense()[0].targets[UID].weight == str(ours.parent / "cpu.weight")


def test_under_crun_the_limit_is_the_tightest_and_threads_are_in_the_subgroup(tmp_path, sense):
    scope = make(tmp_path, f"{LAYOUTS['systemd']('')}/crio-{ID}.scope")
    conmon = make_cgroup(scope.with_name(f"crio-conmon-{ID}.scope"), v2=True)
    (scope / "cpu.max").write_text("1000 100000")
    (make_cgroup(scope / "container", v2=True) / "cgroup.threads").write_text(f"{os.getpid()}\n")
    (conmon / "cgroup.threads").write_text(f"{os.getppid()}\n")
    _, snapshot = sense()
    assert snapshot.containers[0].limit_cores == 0.01
    assert snapshot.tasks.tid.tolist() == [os.getpid()]


def test_conmons_weight_is_no_containers(tmp_path):
    scope = make(tmp_path, f"{LAYOUTS['systemd']('')}/crio-{ID}.scope")
    make_cgroup(scope.with_name(f"crio-conmon-{ID}.scope"), v2=True)
    (scope / "cpu.weight").write_text("20")
    (scope.with_name(f"crio-conmon-{ID}.scope") / "cpu.weight").write_text("100")
    assert child_weights(str(scope.parent / "cpu.weight")) == (20,)


def test_under_crun_a_raise_reaches_every_level_that_has_the_limit(tmp_path, sense):
    scope = make(tmp_path, f"{LAYOUTS['systemd']('')}/crio-{ID}.scope")
    levels = [scope.parent, scope, make_cgroup(scope / "container", v2=True)]
    for level in levels:
        (level / "cpu.max").write_text("100000 100000")
    sensor, snapshot = sense(raiseLimit={"ceiling": "200%"})
    assert snapshot.containers[0].ceiling_cores == 2
    wanted = cgroup_knobs.wants(
        Plan(quotas={ID: Setting(2, Reason.THROTTLED)}), sensor.targets, (), Report()
    )
    assert {path: want.value for path, want in wanted.items()} == {
        str(level / "cpu.max"): "199999 100000" for level in levels
    }


def test_an_empty_tree_is_a_problem_of_the_node(sense):
    sensor, snapshot = sense()
    assert (sensor.node_problem.reason, snapshot.pods) == ("NoCpuController", ())
    assert sensor.capabilities["cgroups"] == "none"


def test_a_pod_without_a_cgroup_is_reported_until_it_has_one(tmp_path, sense):
    make(tmp_path, "kubepods/burstable")
    sensor, _ = sense()
    assert sensor.problems[UID].reason == "CgroupNotFound"
    make(tmp_path, f"kubepods/pod{UID}/{ID}")
    sensor.measure([POD], 5.0)
    assert (sensor.problems, list(sensor.targets)) == ({}, [UID])


def test_a_missing_cgroup_is_not_put_down_to_a_runtime_class(tmp_path, sense):
    make(tmp_path, "kubepods/burstable")
    sensor, _ = sense(replace(POD, runtime_class="nvidia"))
    assert sensor.problems[UID].reason == "CgroupNotFound"


def test_containers_that_their_runtime_put_outside_the_pod_are_reported(tmp_path, sense):
    make(tmp_path, LAYOUTS["systemd"]("burstable"))
    stray = f"kubepods-burstable-pod{U_ID}.slice:cri-containerd:{ID}"
    make(tmp_path, f"system.slice/containerd.service/{stray}")
    assert sense()[0].problems[UID].reason == "CgroupDriverMismatch"


@pytest.mark.parametrize(
    ("runtime_class", "threads", "reasons"),
    [
        ("kata-qemu", "1", ["SandboxedRuntime"]),
        ("safe", "", ["SandboxedRuntime"]),
        ("crun", "1", []),
    ],
)
def test_a_runtime_that_hides_processes_is_reported(
    tmp_path, sense, runtime_class, threads, reasons
):
    (make(tmp_path, f"kubepods/pod{UID}/{ID}") / "cgroup.threads").write_text(threads)
    sensor, _ = sense(replace(POD, runtime_class=runtime_class))
    assert [problem.reason for problem in sensor.problems.values()] == reasons


@pytest.mark.parametrize(
    ("cpuset", "numa", "home"),
    [("0-7", True, (4, 5, 6, 7)), ("0-7", False, None), ("3-4", True, None)],
)
def test_a_container_has_a_numa_home_if_it_opts_in_and_shares_its_cpus(
    tmp_path, sense, cpuset, numa, home
):
    for node, cpus in enumerate(("0-3", "4-7")):
        (tmp_path / f"node{node}").mkdir()
        (tmp_path / f"node{node}/cpulist").write_text(f"{cpus}\n")
    machine = Machine(tmp_path)
    machine.cpus = tuple(range(8))
    folder = make(tmp_path, f"kubepods/pod{UID}/{ID}")
    (folder / "cpuset.cpus.effective").write_text(cpuset)
    (folder / "memory.numa_stat").write_text("anon N0=10 N1=50\nfile N0=5 N1=9\nshmem N0=99 N1=0\n")
    assert sense(machine=machine, numaLocality=numa)[1].containers[0].home_cpus == home


def test_v1_memory_is_counted_by_numa_node_too():
    stat = b"total=9 N0=3 N1=6\nfile=4 N0=1 N1=3\nanon=5 N0=2 N1=3\nhierarchical_anon=5 N0=2 N1=3\n"
    assert cgroupfs.memory_by_numa_node(stat) == {0: 3, 1: 6}


@pytest.mark.parametrize(
    ("containers", "pod"), [((17,), 4), ((100,), 39), ((174, 59), 98), ((942,), 625)]
)
def test_a_pods_weight_is_recognised_from_the_weights_of_newer_runtimes(containers, pod):
    assert cgroupfs.adds_up("cpu.weight", containers, pod)
    assert not cgroupfs.adds_up("cpu.weight", containers, pod * 2)


def test_pods_that_come_and_go_leave_no_descriptor_open(tmp_path):
    make(tmp_path / "cpu,cpuacct,cpuset", "kubepods/burstable", v2=False)
    before = len(os.listdir("/proc/self/fd"))
    with closing(Sensor(tmp_path)) as sensor:
        folder = make(tmp_path / "cpu,cpuacct,cpuset", f"kubepods/pod{UID}/{ID}", v2=False)
        (folder / "cpu.cfs_quota_us").write_text("50000")
        (folder / "tasks").write_text(str(os.getpid()))
        sensor.measure([POD], 1.0)
        assert len(os.listdir("/proc/self/fd")) > before
        shutil.rmtree(folder.parent)
        sensor.measure([], 2.0)
        assert len(os.listdir("/proc/self/fd")) == before
