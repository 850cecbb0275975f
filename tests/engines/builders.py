"""Pods made of descriptions, and ways to read what an engine says."""

from math import isnan

from dbsched_agent.engines import Target, open_engine
from dbsched_agent.engines.report import Label
from dbsched_agent.linux.threads import PodThreads, Thread
from dbsched_api.classes import CLASSES
from dbsched_control.snapshot import Activity, DemotionLimit
from tests.waiting import until

# Above the kernel's largest pid, so that none of them is ever a real process.
HOST = 5_000_000


def thread(number, name="postgres", title="", process=None, container="main"):
    """The thread that its container knows by `number`. Number 1 is the main process."""
    pid, parent = HOST + (process or number), HOST + (number > 1)
    return Thread(HOST + number, pid, number, parent, container, 0, name, title, number == 1)


def pod_of(*threads):
    pod = PodThreads()
    for each in threads:
        pod.put(each)
    return pod


def engine_of(spec, threads, secret=None):
    return open_engine(Target(spec, "127.0.0.1", threads, lambda _: secret))


def table(view):
    """Each labelled task's label, by host tid."""
    labels = view.labels()
    columns = labels.rank, labels.demotion_limit, labels.activity, labels.statement_s, labels.leader
    return {
        tid: Label(CLASSES[rank], DemotionLimit(demotion_limit), Activity(activity), age_s, leader)
        for tid, rank, demotion_limit, activity, age_s, leader in zip(
            labels.tid.tolist(), *(column.tolist() for column in columns), strict=True
        )
    }


def classes(view):
    """Class and demotion limit in words, by the number given to `thread`."""
    return {tid - HOST: words(label) for tid, label in table(view).items()}


def words(label):
    return label and f"{label.work_class} {label.demotion_limit.name.lower()}"


def is_running(label):
    return bool(label) and not isnan(label.statement_s)


async def problem(engine, reason):
    """The message of the engine's problem, once it has this reason."""
    try:
        await until(lambda: engine.problem and engine.problem.reason == reason)
    except AssertionError:
        raise AssertionError(f"expected {reason}, got {engine.problem}") from None
    return engine.problem.message
