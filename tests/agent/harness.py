"""The real loop on virtual time, with a scripted node, databases and source around it."""

import asyncio
from dataclasses import dataclass, field, replace
from itertools import count

import numpy as np

from dbsched_agent.actuators.audit import Audit
from dbsched_agent.actuators.enforcer import Enforcer
from dbsched_agent.actuators.report import Report
from dbsched_agent.engines import Counts, Instance, Labels
from dbsched_agent.engines.report import EngineReport
from dbsched_agent.inputs.source import Inputs, Unavailable
from dbsched_agent.linux.cgroupfs import V1
from dbsched_agent.linux.descriptors import Descriptors
from dbsched_agent.linux.threads import PodThreads
from dbsched_agent.loop import Loop
from dbsched_agent.pods import ContainerInfo, PodInfo
from dbsched_agent.sensors.counters import PodCounters
from dbsched_agent.sensors.other_pods import OtherPods
from dbsched_agent.state import StateDir
from dbsched_agent.targets import ContainerFiles, FileValue, InForce, PodTarget
from dbsched_agent.telemetry.metrics import AgentCollector
from dbsched_agent.telemetry.reporter import Reporter
from dbsched_api.bundle import digest_of
from dbsched_api.classes import WorkClass
from dbsched_api.policy import PolicySpec
from dbsched_api.revision import Revision, resolve
from dbsched_api.schedule import Candidate, ScheduleSpec
from dbsched_control.plan import Plan
from dbsched_control.snapshot import DemotionLimit, Latency, QosClass, Visibility
from tests.control.builders import OLAP, Task, Workload, snapshot

EPOCH_S = 1_800_000_000
"""A multiple of every window length that the tests use."""


def entry(name, work_class, **fields):
    selector = {"matchLabels": {"app": name}}
    base = {"name": name, "namespace": "default", "podSelector": selector, "engine": "generic"}
    return base | {"class": work_class} | fields


def policy(mode="Enforce", slo="50ms", orders=None, etl=None):
    databases = [
        entry("orders", "oltp", slo={"oltp": {"p99": slo}}, **orders or {}),
        entry("etl", "background", **etl or {}),
    ]
    return PolicySpec.model_validate({"mode": mode, "databases": databases})


def revision(bundle=None, **arguments):
    return resolve(policy(**arguments), bundle and digest_of(bundle))


def kernel():
    return Revision().within(policy())


@dataclass
class Actor:
    """A pod. Each second its database finishes one operation for each of `durations_s`."""

    info: PodInfo
    tasks: list[Task]
    durations_s: list[float] = field(default_factory=list)
    visibility: Visibility = Visibility.LOCKS
    instance: Instance = field(default_factory=Instance)
    hung: bool = False
    source: str = "script"
    broken: bool = False
    qos_class: QosClass = QosClass.BURSTABLE
    slow_runs: list = field(default_factory=list)
    regressed: dict = field(default_factory=dict)
    engine: "ScriptedEngine | None" = None


class ScriptedEngine:
    problem = None

    def __init__(self, actor, target):
        self.actor, self.target, self.threads = actor, target, target.threads
        self.views, self.demoted, self.closed = [], (), False

    @property
    def instance(self):
        return self.actor.instance

    def view(self, entry):
        self.views.append(ScriptedView(self.actor, entry))
        return self.views[-1]

    def tick(self):
        pass

    def watch(self, demoted):
        self.demoted = tuple(demoted)

    async def close(self):
        self.closed = True


class ScriptedView:
    def __init__(self, actor, entry):
        self.actor, self.entry, self._counts = actor, entry, Counts(0, 0)
        self.matched_rules = set()
        self._slo_s = entry.slo.p99_s().get(entry.work_class)

    def pass_a_second(self):
        if self._slo_s and not self.actor.hung:
            over = sum(duration > self._slo_s for duration in self.actor.durations_s)
            self._counts = Counts(
                self._counts.operations + len(self.actor.durations_s),
                self._counts.violations + over,
                (self._counts.latency_s or 0) + sum(self.actor.durations_s),
            )

    def report(self, instance):
        figures = self.latency(), instance, self.counts(), id(self), self.stale()
        matched, runs = frozenset(self.matched_rules), self.actor.slow_runs
        regressed = dict(self.actor.regressed)
        return EngineReport(self.labels(), *figures, matched, slow_runs=runs, regressed=regressed)

    def labels(self):
        if self.actor.broken:
            raise KeyError("select secret from vault")
        return Labels(*[np.empty(0, np.int64)] * 7, visibility=self.actor.visibility)

    def latency(self):
        durations = self.actor.durations_s
        if self.actor.hung or not (durations and self._slo_s):
            return {}
        over = float(np.mean(np.array(durations) > self._slo_s))
        p99_s = np.quantile(durations, 0.99)
        figure = Latency(p99_s, np.mean(durations), len(durations), over, self.actor.source, 0.0)
        return {self.entry.work_class: figure}

    def counts(self):
        return {self.entry.work_class: self._counts} if self._slo_s else {}

    def stale(self):
        return set(self.counts()) if self.actor.hung else set()


class ScriptedSensor:
    node_problem = None

    def __init__(self, actors):
        self.actors, self.problems, self.failing = actors, {}, False
        self.ending, self.other_pods = set(), OtherPods(self)

    def read(self, pods, in_detail):
        """As the kernel's counters, over one second."""
        return {uid: sum(t.usage for t in actor.tasks) for uid, actor in self.actors.items()}, {}

    @property
    def targets(self):
        def target(uid, info):
            quotas = (f"{uid}/quota",)
            containers = [
                ContainerFiles(each, "", "", quotas, None, "") for each in info.containers
            ]
            return PodTarget(info, V1, f"{uid}/weight", "", tuple(containers))

        return {uid: target(uid, each.info) for uid, each in self.actors.items()}

    def threads(self, uid):
        threads = PodThreads()
        threads.uid = uid
        return threads

    def measure(self, pods, now_s, in_force, opaque):
        if self.failing and pods:
            raise ZeroDivisionError
        self._now_s, self._measured = now_s, {pod.uid for pod in pods}

    def busy_share(self):
        return sum(task.usage for actor in self.actors.values() for task in actor.tasks) / 2

    def find_wanted_threads(self):
        return False

    def snapshot(self, managed, views, hands_off):
        workloads = []
        for pod in managed:
            uid = pod.info.uid
            assert uid in self._measured
            view = views.get(uid)
            fields = {
                "slo_s": pod.slo_s,
                "floor": pod.entry.floor.fraction,
                "hands_off": uid in hands_off or bool(pod.excused),
            }
            fields |= {"terminating": pod.info.terminating, "latency": view.latency if view else {}}
            fields |= {"visibility": view.labels.visibility if view else Visibility.BLIND}
            fields |= {"qos_class": self.actors[uid].qos_class, "entry": pod.entry.name}
            fields |= {"team": pod.entry.team, "other": pod.entry.takes_other_pods}
            fields |= {"request_cores": pod.request_cores}
            if uid not in self.problems:
                workloads.append(
                    Workload(uid, pod.entry.work_class, self.actors[uid].tasks, pod=fields)
                )
        return snapshot(*workloads, time_s=self._now_s, cores=2)


class Harness:
    """Also the loop's source and its actuator: `plan` is what is in force."""

    def __init__(self, folder, monkeypatch, writes=True):
        self.state, self._writes, self._tids = StateDir(folder), writes, count(100)
        self.actors, self.bundles, self.statuses, self.events = {}, {}, [], []
        self.plan, self.report, self.held = Plan(), Report(), set()
        self.now_s, self._inputs, self.supervised = 0.0, Inputs(), True
        self.sensor = ScriptedSensor(self.actors)
        monkeypatch.setattr("dbsched_agent.engines.pool.open_engine", self._open_engine)
        monkeypatch.setattr("dbsched_agent.actuators.enforcer.Actuator", lambda _: self)
        self.orders = self.add_pod("orders", WorkClass.OLTP, 0.4, 0.3)
        self.orders.durations_s = [0.01] * 99 + [0.06]
        self.report_task = Task(next(self._tids), OLAP, 0.6, 0.4, DemotionLimit.READER)
        self.orders.tasks.append(self.report_task)
        self.etl = self.add_pod("etl", WorkClass.BACKGROUND, 1.0, 2.0)
        self.restart()

    def restart(self):
        self.reporter = Reporter(
            "node", self, self.state, Audit(), {}, PodCounters(None, Descriptors())
        )
        enforcer = Enforcer(self.state, self.reporter.audit, self._writes, lambda: self.supervised)
        self.loop = Loop(self, self.sensor, enforcer, self.reporter, self.state)

    def add_pod(self, app, work_class, usage, wait, name=None):
        name = name or app
        containers = (ContainerInfo("main", name),)
        info = PodInfo(name, "default", name, name, containers, {"app": app}, ip="127.0.0.1")
        self.actors[name] = Actor(info, [Task(next(self._tids), work_class, usage, wait)])
        self.set()
        return self.actors[name]

    def change_pod(self, actor, **fields):
        actor.info = replace(actor.info, **fields)
        self.set()

    def set(self, **fields):
        pods = tuple(actor.info for actor in self.actors.values())
        self._inputs = replace(self._inputs, pods=pods, **fields)

    def schedule(self, stable, candidate=None, role="Canary", lease_s=3600, window_s=10, **fields):
        lease = {"lease_until": EPOCH_S + self.now_s + lease_s, "trial": "first"}
        trial = candidate and Candidate(policy=candidate, role=role, **lease | fields)
        spec = ScheduleSpec(policy="p", stable=stable, candidate=trial, window_s=window_s)
        self.set(spec=spec, generation=self._inputs.generation + 1)

    def amend(self, **fields):
        spec = self._inputs.spec.model_copy(update=fields)
        self.set(spec=spec, generation=self._inputs.generation + 1)

    def store(self, bundle):
        self.bundles[digest_of(bundle)] = bundle
        return bundle

    async def run(self, seconds):
        """Tick now and at each second after, `seconds` times in all."""
        for _ in range(seconds):
            self.loop.prepare()
            while self.loop.models.busy:
                await asyncio.sleep(0.005)
            await self.loop.step(self.now_s, EPOCH_S + self.now_s)
            await asyncio.sleep(0)
            self.now_s += 1
            for actor in self.actors.values():
                for view in actor.engine.views if actor.engine else ():
                    view.pass_a_second()
        assert self.sensor.failing or not self.reporter.failures

    @property
    def status(self):
        return self.statuses[-1]

    @property
    def windows(self):
        return list(self.reporter.evidence.windows)

    def reasons(self):
        return {problem.reason for problem in self.reporter.result.problems}

    def samples(self):
        return [
            each for family in AgentCollector(self.reporter).collect() for each in family.samples
        ]

    def metric(self, name, **labels):
        found = [
            each.value
            for each in self.samples()
            if each.name == name and labels.items() <= each.labels.items()
        ]
        return sum(found) if found else None

    def _open_engine(self, target):
        actor = self.actors[target.threads.uid]
        actor.engine = ScriptedEngine(actor, target)
        return actor.engine

    # As the source.

    def inputs(self):
        return self._inputs

    def secret(self, name):
        return None

    async def bundle(self, digest):
        if digest not in self.bundles:
            raise Unavailable("no such ConfigMap")
        return self.bundles[digest]

    def publish(self, status):
        self.statuses.append(status)

    def announce(self, event):
        self.events.append(event)

    # As the actuator.

    refused = frozenset()
    """The knobs that the kernel does not take."""

    @property
    def in_force(self):
        files = {
            f"{name}/{knob}": FileValue(f"{setting.value:.0f}", "")
            for knob, settings in (("weight", self.plan.weights), ("quota", self.plan.quotas))
            for name, setting in settings.items()
            if knob not in self.refused
        }
        return InForce(files, self.plan.threads.keys())

    def held_off(self, now_s):
        return self.held

    def apply(self, plan, targets, now_s):
        self.plan, report, self.report = plan, self.report, Report()
        return report

    adjust = apply

    def restore(self):
        self.plan = Plan()
        return Report()

    def close(self):
        pass
