"""Real pods that contend for one CPU, so that the agent has reason to act on any machine."""

import os
import signal
from pathlib import Path

import psutil

from testbed.cluster.kube import eventually
from tests.agent.harness import entry

SPIN = "while :; do :; done"
REPORTS = {"class": "olap", "processName": "report"}
UNTOUCHED = (os.SCHED_OTHER, os.getpriority(os.PRIO_PROCESS, 0))


def spec(mode="Enforce", *more, model="rules"):
    """`rules` unless told otherwise, since a retrained model may choose other settings."""
    databases = [entry("orders", "oltp", rules=[REPORTS]), entry("etl", "background"), *more]
    return {"mode": mode, "databases": databases, "model": model and {"builtin": model}}


def priority(pid):
    return os.sched_getscheduler(pid), os.getpriority(os.PRIO_PROCESS, pid)


class Shop:
    """`orders` runs transactions and a report, `etl` a batch job. No policy selects `bystander`."""

    def __init__(self, node, folder):
        self.node, self._folder = node, folder
        self._pin = ["taskset", "--cpu-list", str(max(os.sched_getaffinity(0)))]
        (folder / "report").symlink_to("/bin/sh")
        self.orders, self.etl = node.add_pod("orders", 1), node.add_pod("etl", 1)
        self.bystander = node.add_pod("bystander", 0.5)
        self.report = self.start_work(self.orders)
        for pod in (self.etl, self.bystander):
            pod.spawn([*self._pin, "sh", "-c", SPIN])
        self.baseline = self.settings()

    def start_work(self, pod):
        """Returns the report's pid."""
        report = f"{self._folder / 'report'} -c 'trap \"sleep 900 &\" USR1; {SPIN}'"
        main = pod.spawn([*self._pin, "sh", "-c", f"({SPIN}) & {report} & wait"])
        return self._child(main.pid, "report")

    def fork_from_report(self):
        """A process that inherits whatever priority the report has."""
        for earlier in psutil.Process(self.report).children():
            earlier.kill()
        eventually(lambda: not self._children(self.report, "sleep"), "earlier forks to end")
        os.kill(self.report, signal.SIGUSR1)
        return self._child(self.report, "sleep")

    def settings(self):
        """Every cgroup's weight and quota, and the priority of any thread that has another."""
        cgroups = [self.node.kubepods, *self.node.qos_cgroups.values()]
        for pod in (self.orders, self.etl, self.bystander):
            cgroups += [pod.cgroup, pod.main.cgroup]
        found = {self._name(each): (each.weight(), each.quota_us()) for each in cgroups}
        threads = {tid: priority(tid) for each in cgroups for tid in each.tids()}
        return found | {tid: value for tid, value in threads.items() if value != UNTOUCHED}

    def enforced(self):
        return (
            self.etl.cgroup.weight() < self.baseline_weight(self.etl)
            and self.orders.cgroup.weight() > self.baseline_weight(self.orders)
            and priority(self.report) != UNTOUCHED
        )

    def freeze_enforcing(self, agent):
        """Stop the agent at a moment when all is in force: a floor can lift the report at times."""

        def caught():
            agent.process.send_signal(signal.SIGSTOP)
            os.waitid(os.P_PID, agent.process.pid, os.WSTOPPED)
            return self.enforced() or agent.process.send_signal(signal.SIGCONT)

        agent.wait_until(caught, "weights and a demotion")

    def restored(self):
        return self.settings() == self.baseline

    def baseline_weight(self, pod):
        return self.baseline[self._name(pod.cgroup)][0]

    def _name(self, cgroup):
        """A container's cgroup is known by its pod's, since a restart renames it."""
        path = Path(cgroup.path)
        return f"{path.parent}/main" if path.parent.name.startswith("pod") else str(path)

    def _child(self, parent, name):
        return eventually(lambda: self._children(parent, name), name)[0]

    def _children(self, parent, name):
        children = psutil.Process(parent).children()
        return [each.pid for each in children if each.name() == name and each.status() != "zombie"]
