"""Several teams' rollouts on one node, on virtual time."""

from dataclasses import replace

import pytest

from dbsched_agent.engines.report import Regression
from dbsched_api.classes import WorkClass
from dbsched_api.revision import Entry, Resolved
from dbsched_api.schedule import Candidate, ScheduleSpec, Switchback, TeamDatabase, TeamsSchedule
from dbsched_api.schedule_status import TEAMS, Arm, Problem
from tests.agent.harness import EPOCH_S, entry, revision

RED, BLUE = "red/db", "blue/db"
FINE, SLOW = [0.01] * 99 + [0.06], [0.01] * 40 + [0.2] * 60


def version(name, label, mode="Enforce", **fields):
    fields |= {"name": name, "namespace": name.partition("/")[0], "mode": mode}
    own = entry("db", "oltp", slo={"oltp": {"p99": "50ms"}}) | fields
    return Resolved(revision=label, databases=(Entry.model_validate(own),))


def settled(name, **fields):
    return TeamDatabase(stable=version(name, "old", **fields))


def on_trial(name, seed=0, role="Canary", label="new", lease_s=3600):
    candidate = Candidate(
        policy=version(name, label),
        role=role,
        trial=f"{name}-{label}",
        lease_until=EPOCH_S + lease_s,
        switchback=Switchback(period_s=10, seed=seed),
    )
    return TeamDatabase(stable=version(name, "kernel", "Shadow"), candidate=candidate, counted=True)


class Node:
    def __init__(self, harness):
        self.harness, self.pods, self._generation = harness, {}, 0
        for name in (RED, BLUE):
            self.pods[name] = pod = harness.add_pod("db", WorkClass.OLTP, 0.2, 0.1, name=name)
            harness.change_pod(pod, namespace=name.partition("/")[0], name="db-0")
            pod.durations_s = FINE

    def give(self, *databases, mode="Enforce", candidate=None):
        teams = TeamsSchedule(mode=mode, databases=databases)
        spec = ScheduleSpec(
            policy="p", stable=revision(), candidate=candidate, window_s=10, teams=teams
        )
        self._generation += 1
        self.harness.set(spec=spec, generation=self._generation)

    def enforced(self):
        return self.harness.reporter.result.in_force.enforced & self.pods.keys()

    def report(self, name):
        return next(each for each in self.harness.status.teams if each.name == name)


@pytest.fixture
def node(harness):
    return Node(harness)


async def test_each_canary_has_its_own_turns_and_windows_of_its_own_work(harness, node):
    trials = on_trial(RED, seed=1), on_trial(BLUE, seed=2)
    node.give(*trials)
    seen = set()
    for second in range(105):
        await harness.run(1)
        due = {t.name for t in trials if t.candidate.arm_at(EPOCH_S + second) is Arm.CANDIDATE}
        assert node.enforced() == due
        assert "orders" in harness.reporter.result.in_force.enforced
        seen.add(len(due))
    assert seen == {0, 1, 2}
    for trial in trials:
        windows = node.report(trial.name).windows
        assert len(windows) == 10
        for window in windows:
            assert window.arm is trial.candidate.arm_at(window.start_s)
            assert window.revision == ("new" if window.arm is Arm.CANDIDATE else "kernel")
            assert [row.database for row in window.databases] == [trial.name]
    assert {(each.arm, each.length_s) for each in harness.windows[1:]} == {(Arm.STABLE, 10)}


async def test_one_teams_gross_harm_ends_its_trial_alone_even_if_their_turns_coincide(
    harness, node
):
    of_policy = Candidate(
        policy=revision(slo="60ms"),
        role="Canary",
        trial="policy",
        lease_until=EPOCH_S + 3600,
        switchback=Switchback(period_s=10, seed=0),
    )
    node.give(on_trial(RED), on_trial(BLUE), candidate=of_policy)
    for _ in range(100):
        await harness.run(1)
        node.pods[RED].durations_s = SLOW if RED in node.enforced() else FINE
    assert "oltp in red/db had 60% of its operations" in node.report(RED).abandoned.message
    assert (node.report(BLUE).abandoned, harness.status.abandoned) == (None, None)

    harness.restart()
    ever = set()
    for _ in range(20):
        await harness.run(1)
        ever |= node.enforced()
    assert ever == {BLUE}


async def test_a_neighbours_edits_and_regressions_cost_a_canary_no_window(harness, node):
    steady = on_trial(BLUE)
    for edit in range(21):
        node.give(on_trial(RED, seed=edit, label=f"edit{edit}"), steady)
        node.pods[RED].durations_s = SLOW
        node.pods[RED].regressed = {str(edit): Regression(0.001, 0.2, 0.0)}
        await harness.run(3)
    report = node.report(BLUE)
    assert [each.length_s >= 8 for each in report.windows] == [True] * 6
    assert report.abandoned is None


async def test_a_shadow_writes_nothing_and_names_only_its_own_pods(harness, node):
    for tid, pod in enumerate(node.pods.values(), 900):
        pod.tasks = [replace(pod.tasks[0], wait=0.3), replace(harness.report_task, tid=tid)]
    node.give(on_trial(RED, role="Shadow"), on_trial(BLUE, role="Shadow"))
    await harness.run(25)
    assert not node.enforced()
    shadow = node.report(RED).shadow
    assert (shadow.revision, shadow.ticks >= 20) == ("new", True)
    assert shadow.changes
    assert all(line.startswith("red/db-0: ") for line in shadow.changes)


async def test_the_policy_sees_settled_teams_as_one_row_and_none_of_their_problems(harness, node):
    harness.sensor.problems[RED] = Problem(reason="CgroupNotFound", message="it is gone")
    node.give(settled(RED), settled(BLUE))
    await harness.run(45)
    status = harness.status
    assert status.namespaces == ("blue", "default", "red")
    assert [each.name for each in status.databases] == ["orders", "etl"]
    assert {row.database for row in harness.windows[-1].databases} == {"orders", "etl", TEAMS}
    assert not any(each.database == RED for each in status.problems)
    assert [each.reason for each in node.report(RED).problems] == ["CgroupNotFound"]
    assert not node.report(BLUE).windows


async def test_the_policys_mode_a_stop_and_a_lease_each_hold_a_team(harness, node):
    node.give(settled(RED), settled(BLUE), mode="Shadow")
    await harness.run(2)
    assert not node.enforced()
    node.give(settled(RED), settled(BLUE))
    harness.set(stops=frozenset({"database.red.db"}))
    await harness.run(1)
    assert node.enforced() == {BLUE}
    node.give(on_trial(BLUE, lease_s=1))
    await harness.run(20)
    assert not node.enforced()
    assert [each.reason for each in node.report(BLUE).problems] == ["LeaseExpired"]
