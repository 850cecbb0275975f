"""The twin's version of each real run, with constants that come from the calibration runs alone."""

from dataclasses import dataclass
from itertools import product
from statistics import fmean

import numpy as np

from bench.twin import cases
from bench.twin.cases import Figures, Mix, Recording, Static
from dbsched_api.classes import WorkClass
from dbsched_control.plan import Plan, Reason, Setting, ThreadSetting
from dbsched_control.snapshot import Snapshot, Tier
from dbsched_training.twin.scenario import Kernel, PodSpec, Scenario, Workload
from dbsched_training.twin.simulator import Simulator

_STATEMENTS = {"payment": 6, "lookup": 1}
_LOCK_SHARES = {"payment": 1 / 3, "lookup": 0.0}
"""A payment holds one of the branches' rows for the last two of its six statements."""
_SLICE_S = 0.0014
"""The kernel's base slice on two CPUs."""


@dataclass(frozen=True)
class Constants:
    kernel: Kernel
    turnaround_s: float
    """How long a client takes to send its next statement."""
    spread: float


class Mirror:
    """Costs are the calibration runs' CPU time over their operations; the rest is a grid search."""

    def __init__(self, recording: Recording) -> None:
        self._cores = recording.cores
        self._runs = [
            (mix, static, recording.runs[name][label])
            for name, (mix, schedulers) in cases.CALIBRATION.items()
            for label, static in schedulers.items()
        ]
        grid = [
            Constants(
                Kernel(slice_s=_SLICE_S, tick_s=tick_s, concurrent_shares=concurrent, switch_s=0),
                *rest,
            )
            for tick_s, concurrent, *rest in product(
                (0, 0.004), (False, True), (5e-5, 2e-4), (0.2, 0.5)
            )
        ]
        self.constants = min(grid, key=self._misfit)

    def run(self, mix: Mix, static: Static, constants: Constants, seconds: int) -> Figures:
        simulator = Simulator(self._scenario(mix, constants, seconds))
        simulator.tick()
        simulator.apply(_plan(static, simulator.snapshot))
        while not simulator.finished:
            simulator.tick()
        pods = dict(simulator.outcomes().pods)
        orders, clients = pods.pop("orders"), pods.pop("clients")
        served = {"oltp": orders[WorkClass.OLTP]} | (
            {"reports": orders[WorkClass.OLAP]} if mix.reports else {}
        )
        usage = {name: each.usage_cores for name, each in served.items()}
        if pods:
            usage["neighbours"] = sum(
                pod[WorkClass.BACKGROUND].usage_cores for pod in pods.values()
            )
        return Figures(
            usage_cores=usage | {"clients": clients[WorkClass.OLTP].usage_cores},
            operations_per_s={name: each.operations_per_s for name, each in served.items()},
            p50_s=served["oltp"].p50_s,
            p99_s=served["oltp"].p99_s,
        )

    def _misfit(self, constants: Constants) -> float:
        errors = []
        for mix, static, real in self._runs:
            twin = self.run(mix, static, constants, 20)
            ratios = [twin.p50_s / real.p50_s, twin.p99_s / real.p99_s]
            ratios += [twin.usage_cores[name] / cores for name, cores in real.usage_cores.items()]
            errors.append(np.abs(np.log(ratios)).sum())
        return fmean(errors)

    def _cost_s(self, name: str, mix: Mix) -> float:
        """Reports empty the CPU's caches, so everything costs more beside them."""
        alike = [
            real
            for other, _, real in self._runs
            if bool(other.reports) == bool(mix.reports)
            and (name == "reports" or other.script == mix.script)
        ]
        counted = "reports" if name == "reports" else "oltp"
        return fmean(real.usage_cores[name] / real.operations_per_s[counted] for real in alike)

    def _scenario(self, mix: Mix, constants: Constants, seconds: int) -> Scenario:
        cores, statements = self._cores, _STATEMENTS[mix.script]
        oltp_s, client_s = self._cost_s("oltp", mix), self._cost_s("clients", mix)
        inside = [
            Workload(
                work_class=WorkClass.OLTP,
                load=mix.rate_per_s * oltp_s / cores,
                cpu_s=oltp_s,
                spread=constants.spread,
                steps=statements,
                io_s=constants.turnaround_s,
                sessions_per_core=cases.CLIENTS / cores,
                lock_share=_LOCK_SHARES[mix.script],
            )
        ]
        if mix.reports:
            inside.append(self._busy(WorkClass.OLAP, self._cost_s("reports", mix), mix.reports))
        # The client wakes once to begin an operation, and once for each answer.
        wakeups = Workload(
            work_class=WorkClass.OLTP,
            load=mix.rate_per_s * client_s / cores,
            cpu_s=client_s / (statements + 1),
            sessions_per_core=1 / cores,
        )
        request, limit = cases.REQUEST_CORES / cores, mix.limit_cores and mix.limit_cores / cores
        pods = [
            PodSpec(
                name="orders",
                work_class=WorkClass.OLTP,
                workloads=tuple(inside),
                request=request,
                limit=limit,
                hot_rows=cases.SCALE,
            ),
            PodSpec(
                name="clients",
                work_class=WorkClass.OLTP,
                workloads=(wakeups,),
                managed=False,
                tier=Tier.GUARANTEED,
                request=cases.CLIENT_REQUEST_CORES / cores,
            ),
        ]
        for processes in mix.neighbours:
            spinning = self._busy(WorkClass.BACKGROUND, 1.0, processes)
            pods.append(
                PodSpec(
                    name="batch",
                    work_class=WorkClass.BACKGROUND,
                    workloads=(spinning,),
                    request=request,
                )
            )
        return Scenario(
            name="mirror",
            seed=0,
            cores=cores,
            duration_s=seconds + 3,
            warm_up_s=3,
            cgroups="v1",
            kernel=constants.kernel,
            pods=tuple(pods),
        )

    def _busy(self, work_class: WorkClass, cpu_s: float, sessions: int) -> Workload:
        return Workload(
            work_class=work_class, load=None, cpu_s=cpu_s, sessions_per_core=sessions / self._cores
        )


def _plan(static: Static, snapshot: Snapshot) -> Plan:
    orders, *neighbours = snapshot.pods
    reports = snapshot.tasks.tid[snapshot.tasks.rank == WorkClass.OLAP.rank].tolist()
    cap = static.neighbour_cap_cores
    return Plan(
        weights={orders.uid: Setting(orders.baseline_weight * static.weight_times, Reason.SHARE)},
        quotas={pod.uid: Setting(cap, Reason.SLO_AT_RISK) for pod in neighbours if cap},
        threads=dict.fromkeys(
            reports, ThreadSetting(static.reports_rung, static.reports_cpus, Reason.YIELD)
        ),
    )
