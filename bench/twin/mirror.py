"""The twin's version of a real run, with constants that come from the calibration runs alone."""

from dataclasses import dataclass
from itertools import product
from statistics import fmean

import numpy as np

from bench.twin import cases
from bench.twin.cases import Figures, Mix, Recording, Static
from dbsched_api.classes import WorkClass
from dbsched_control.plan import Plan, Reason, Setting, ThreadSetting
from dbsched_control.snapshot import QosClass, Snapshot
from dbsched_training.twin.scenario import Kernel, PodSpec, Scenario, Workload
from dbsched_training.twin.simulator import Simulator

_STATEMENTS = {"payment": 6, "lookup": 1}
_LOCK_SHARES = {"payment": 1 / 3, "lookup": 0.0}
"""A payment holds one of the branches' rows for the last two of its six statements."""
_SLICE_S = 0.0014
"""The kernel's base slice on two CPUs."""
_WARM_UP_S = 3


@dataclass(frozen=True)
class Mirror:
    cores: int
    kernel: Kernel
    turnaround_s: float
    """How long a client takes to send its next statement."""
    spread: float

    def run(
        self, mix: Mix, static: Static, costing: Figures, seconds: int, seed: int = 0
    ) -> Figures:
        """All that is taken from `costing` is the CPU time of one operation of each kind."""
        simulator = Simulator(self._scenario(mix, costing, seconds, seed))
        simulator.tick()
        simulator.apply(_plan(static, simulator.snapshot))
        while not simulator.finished:
            simulator.tick()
        pods = dict(simulator.outcomes().pods)
        orders, clients = pods.pop("orders"), pods.pop("clients")
        served = {"oltp": orders[WorkClass.OLTP]}
        if mix.reports:
            served["reports"] = orders[WorkClass.OLAP]
        usage = {name: each.usage_cores for name, each in served.items()}
        if neighbours := [pod[WorkClass.BACKGROUND].usage_cores for pod in pods.values()]:
            usage["neighbours"] = sum(neighbours)
        return Figures(
            usage_cores=usage | {"clients": clients[WorkClass.OLTP].usage_cores},
            operations_per_s={name: each.operations_per_s for name, each in served.items()},
            p50_s=served["oltp"].p50_s,
            p99_s=served["oltp"].p99_s,
        )

    def _scenario(self, mix: Mix, costing: Figures, seconds: int, seed: int) -> Scenario:
        cores, statements = self.cores, _STATEMENTS[mix.script]
        used, rates = costing.usage_cores, costing.operations_per_s
        oltp_s, client_s = used["oltp"] / rates["oltp"], used["clients"] / rates["oltp"]
        inside = [
            Workload(
                work_class=WorkClass.OLTP,
                load=mix.rate_per_s * oltp_s / cores,
                cpu_s=oltp_s,
                spread=self.spread,
                steps=statements,
                io_s=self.turnaround_s,
                sessions_per_core=cases.CLIENTS / cores,
                lock_share=_LOCK_SHARES[mix.script],
            )
        ]
        if mix.reports:
            report_s = used["reports"] / rates["reports"]
            inside.append(self._busy(WorkClass.OLAP, report_s, mix.reports))
        # The client wakes once to begin an operation, and once for each answer.
        wakeups = Workload(
            work_class=WorkClass.OLTP,
            load=mix.rate_per_s * client_s / cores,
            cpu_s=client_s / (statements + 1),
            sessions_per_core=1 / cores,
        )
        request = cases.REQUEST_CORES / cores
        orders = PodSpec(
            name="orders",
            work_class=WorkClass.OLTP,
            workloads=tuple(inside),
            request=request,
            limit=mix.limit_cores and mix.limit_cores / cores,
            hot_rows=cases.SCALE,
        )
        clients = PodSpec(
            name="clients",
            work_class=WorkClass.OLTP,
            workloads=(wakeups,),
            managed=False,
            tier=QosClass.GUARANTEED,
            request=cases.CLIENT_REQUEST_CORES / cores,
        )
        neighbours = [
            PodSpec(
                name="batch",
                work_class=WorkClass.BACKGROUND,
                workloads=(self._busy(WorkClass.BACKGROUND, 1.0, processes),),
                request=request,
            )
            for processes in mix.neighbours
        ]
        return Scenario(
            name="mirror",
            seed=seed,
            cores=cores,
            duration_s=_WARM_UP_S + seconds,
            warm_up_s=_WARM_UP_S,
            cgroups="v1",
            kernel=self.kernel,
            pods=(orders, clients, *neighbours),
        )

    def _busy(self, work_class: WorkClass, cpu_s: float, sessions: int) -> Workload:
        per_core = sessions / self.cores
        return Workload(work_class=work_class, load=None, cpu_s=cpu_s, sessions_per_core=per_core)


def calibrate(recording: Recording) -> Mirror:
    """The point of a small grid that comes nearest to the calibration runs."""
    runs = [
        (mix, static, recording.runs[name][label])
        for name, (mix, schedulers) in cases.CALIBRATION.items()
        for label, static in schedulers.items()
    ]

    def misfit(mirror: Mirror) -> float:
        errors = []
        for mix, static, real in runs:
            twin = mirror.run(mix, static, real, 30)
            ratios = [twin.p50_s / real.p50_s, twin.p99_s / real.p99_s]
            ratios += [twin.usage_cores[name] / cores for name, cores in real.usage_cores.items()]
            errors.append(np.abs(np.log(ratios)).sum())
        return fmean(errors)

    kernels = [
        Kernel(slice_s=_SLICE_S, tick_s=tick_s, concurrent_shares=concurrent, switch_s=0)
        for tick_s, concurrent in product((0, 0.004), (False, True))
    ]
    grid = product(kernels, (5e-5, 2e-4), (0.2, 0.5))
    return min((Mirror(recording.cores, *point) for point in grid), key=misfit)


def _plan(static: Static, snapshot: Snapshot) -> Plan:
    orders, *neighbours = snapshot.pods
    reports = snapshot.tasks.tid[snapshot.tasks.rank == WorkClass.OLAP.rank].tolist()
    cap = static.neighbour_cap_cores
    demoted = ThreadSetting(static.reports_level, static.reports_cpus, Reason.YIELD)
    return Plan(
        weights={orders.uid: Setting(orders.baseline_weight * static.weight_times, Reason.SHARE)},
        quotas={pod.uid: Setting(cap, Reason.SLO_AT_RISK) for pod in neighbours if cap},
        threads=dict.fromkeys(reports, demoted),
    )
