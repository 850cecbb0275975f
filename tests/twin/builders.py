"""Small scenarios on a machine with no overheads, so that theory gives the answer."""

from dbsched_control.plan import Plan, Reason, ThreadSetting
from dbsched_training.twin.scenario import Scenario
from dbsched_training.twin.simulator import Simulator

IDEAL = {"slice_s": 0.001, "tick_s": 0, "wake_delay_s": 0, "switch_s": 0}


def work(work_class="oltp", load=0.3, cpu_s=0.002, sessions_per_core=8, **fields):
    basics = {"work_class": work_class, "load": load, "cpu_s": cpu_s}
    return basics | {"sessions_per_core": sessions_per_core} | fields


def busy(work_class="background", sessions_per_core=1, **fields):
    return work(work_class, None, 0.1, sessions_per_core, **fields)


def pod(name, *workloads, **fields):
    basics = {"name": name, "work_class": workloads[0]["work_class"], "workloads": workloads}
    return basics | fields


def node(*pods, **fields):
    basics = {"name": "node", "seed": 1, "cores": 1, "duration_s": 30, "warm_up_s": 2}
    return Scenario(**(basics | {"cgroups": "v1", "kernel": IDEAL, "pods": pods} | fields))


def snapshots(scenario):
    simulator = Simulator(scenario)
    while not simulator.finished:
        simulator.tick()
        yield simulator.snapshot


def held(scenario, plan=lambda snapshot: Plan()):
    """The outcomes under a plan that is made after the first second and never changed."""
    simulator = Simulator(scenario)
    simulator.tick()
    simulator.apply(plan(simulator.snapshot))
    while not simulator.finished:
        simulator.tick()
    return simulator.outcomes()


def demote(work_class, level, cpus=None):
    def plan(snapshot):
        tids = snapshot.tasks.tid[snapshot.tasks.rank == work_class.rank].tolist()
        return Plan(threads=dict.fromkeys(tids, ThreadSetting(level, cpus, Reason.YIELD)))

    return plan


def cores_by_pod(outcomes):
    pods = outcomes.pods.items()
    return {uid: sum(each.usage_cores for each in served.values()) for uid, served in pods}
