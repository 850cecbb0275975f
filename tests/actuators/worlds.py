"""A node with a sensor and an actuator on it. The same tests run on a fake one and a real one."""

import math
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from dbsched_agent.actuators.actuator import Actuator
from dbsched_agent.inputs.pods import parse_pod
from dbsched_agent.linux import cgroupfs
from dbsched_agent.linux.kernel import Kernel
from dbsched_agent.linux.machine import Machine
from dbsched_agent.linux.threads import Thread
from dbsched_agent.sensors.sensor import Sensor
from dbsched_control.plan import Plan, Reason, Setting, ThreadSetting
from testbed.hierarchy import CGROUP_ROOT
from tests.actuators.fake import CPUS, FakeKernel, FakeNode

NORMAL = (os.SCHED_OTHER, 0)


def plan(weights=(), caps=(), raises=(), cpusets=(), levels=(), confined=()):
    """From pairs of a pod or a tid, and its value. Quotas are for a pod's first container."""
    confined = dict(confined)
    return Plan(
        weights={pod.uid: Setting(value, Reason.SHARE) for pod, value in weights},
        quotas={pod.main.id: Setting(cores, Reason.SLO_AT_RISK) for pod, cores in caps}
        | {pod.main.id: Setting(cores, Reason.THROTTLED) for pod, cores in raises},
        cpusets={pod.main.id: cpus for pod, cpus in cpusets},
        threads={
            tid: ThreadSetting(level, confined.get(tid), Reason.YIELD) for tid, level in levels
        },
    )


class World:
    def __init__(self, node, kernel, cgroup_root, state_dir, machine=None):
        self.node, self.kernel, self.state_dir = node, kernel, state_dir
        self.v2 = node.root.v2
        self.now_s = 1000.0
        self.manifests = lambda: node.pod_list()["items"]
        self.sensor = Sensor(cgroup_root, machine)
        self.actuator = Actuator(state_dir, kernel)

    def sense(self):
        self.now_s += 1
        pods = [parse_pod(each) for each in self.manifests()]
        self.sensor.measure(pods, self.now_s, self.actuator.in_force)

    def apply(self, plan):
        return self.actuator.apply(plan, self.sensor.targets, self.now_s)

    def adjust(self, plan):
        return self.actuator.adjust(plan, self.sensor.targets, self.now_s)

    def tick(self, plan):
        self.sense()
        return self.apply(plan)

    def crash(self):
        """End the agent with no chance to undo anything, and start another."""
        self.actuator.close()
        self.actuator = Actuator(self.state_dir, self.kernel)

    def write(self, cgroup, name, text):
        """As someone else would."""
        self.kernel.write(str(cgroup.folders[name.partition(".")[0]] / name), text)

    def reload_systemd(self):
        """It writes every weight and quota from its record, which has whole percents of a CPU."""
        for pod in self.node.pods:
            limits = [each.limit_cores for each in pod.containers]
            units = [(pod, sum(limits) if all(limits) else None)]
            for unit, limit in units + list(zip(pod.containers, limits, strict=True)):
                unit.cgroup.set_request(unit.request_cores)
                with suppress(OSError):  # It only logs what the kernel refuses.
                    unit.cgroup.set_limit(limit and math.ceil(round(100 * limit, 1)) / 100)

    def cpus(self, pod):
        version = cgroupfs.V2 if self.v2 else cgroupfs.V1
        file = pod.main.cgroup.folders["cpuset"] / version.effective_cpus
        return cgroupfs.parse_cpus(file.read_text())

    def settings(self):
        """Everything that the agent could have changed."""
        cgroups = [*self.node.qos_cgroups.values()]
        for pod in self.node.pods:
            cgroups += [pod.cgroup, *(container.cgroup for container in pod.containers)]
        tids = [tid for cgroup in cgroups for tid in cgroup.tids()]
        return (
            {cgroup.path: (cgroup.weight(), cgroup.quota_us()) for cgroup in cgroups}
            | {pod.uid: self.cpus(pod) for pod in self.node.pods}
            | {tid: (self.kernel.priority(tid), self.kernel.affinity(tid)) for tid in tids}
        )

    def journal_records(self):
        return (self.state_dir / "journal.a").read_bytes().count(b"\n") - 1

    def close(self):
        self.actuator.close()
        self.sensor.close()


class FakeWorld(World):
    def __init__(self, folder, v2):
        kernel, machine = FakeKernel(v2), Machine()
        machine.cpus = CPUS
        root = folder / "cgroup"
        super().__init__(FakeNode(root, kernel), kernel, root, folder / "state", machine)

    def sense(self):
        super().sense()
        for pod in self.node.pods:
            for tid in pod.main.cgroup.tids():
                start_ticks, pid, parent_pid = self.kernel.birth(tid)
                thread = Thread(
                    tid, pid, tid, parent_pid, pod.main.name, start_ticks, "", "", False
                )
                self.sensor.threads(pod.uid).put(thread)

    def spawn(self, pod):
        return self.kernel.start(pod.main.cgroup.path)

    def fork(self, tid, kind):
        child = self.kernel.start(None, like=tid, as_thread=kind == "thread")
        if kind != "orphan":
            return child
        orphan = self.kernel.start(None, like=child)
        self.kernel.end(child)
        return orphan

    def end(self, tid):
        self.kernel.end(tid)


class RealWorld(World):
    def __init__(self, folder, node):
        super().__init__(node, Kernel(), CGROUP_ROOT, folder / "state")
        self._puppets = {}

    def spawn(self, pod):
        command = [sys.executable, "-I", "-S", Path(__file__).with_name("puppet.py")]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
        puppet = pod.spawn(command, **pipes)
        tid = int(puppet.stdout.readline())
        # The tests themselves may be running niced.
        self.kernel.set_nice(tid, 0)
        self._puppets[tid] = puppet
        return tid

    def fork(self, tid, kind):
        print(kind, file=self._puppets[tid].stdin)
        return int(self._puppets[tid].stdout.readline())

    def end(self, tid):
        self._puppets[tid].kill()
        self._puppets[tid].wait()

    def close(self):
        super().close()
        for pod in list(self.node.pods):
            self.node.remove_pod(pod)
