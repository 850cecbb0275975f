"""Requests hold between owners on any node, whatever a policy asks for and a team says."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings

from dbsched_control.controller import Controller
from dbsched_control.plan import Limit
from dbsched_control.signals.requests import DEEPEST
from dbsched_control.signals.teams import BURST_S
from dbsched_control.snapshot import QosClass
from tests.control.builders import (
    BACKGROUND,
    OLAP,
    OLTP,
    Task,
    Workload,
    busy,
    snapshot,
    steady,
    strained_database,
)
from tests.control.test_guard import Reckless, pick, random_node, seeds


def of_team(team, **fields):
    return {"team": team, "request_cores": 1.0} | fields


def weight(decision, uid):
    return decision.plan.weights[uid].value if uid in decision.plan.weights else 1024


def owned(state, owners):
    """With each pod given to the owner that is drawn for it, and a request to match its weight."""

    def own(pod):
        owner = owners[int(pod.uid.removeprefix("pod"))]
        pod = replace(pod, request_cores=pod.baseline_weight / 1024)
        if owner == "other":
            return replace(pod, other=True, work_class=BACKGROUND)
        return replace(pod, team=owner)

    return replace(state, pods=tuple(map(own, state.pods)))


@given(seeds)
@settings(max_examples=150, deadline=None, derandomize=True)
def test_no_policy_takes_a_request_from_its_owner_or_gives_an_unfavoured_team_more(seed):
    rng, controller = np.random.default_rng(seed), Controller()
    owners = [pick(rng, [None, "red", "blue", "other"]) for _ in range(6)]
    for state in random_node(rng):
        signals = controller.sense(owned(state, owners))
        decision = controller.decide(signals, Reckless(rng).allocate(signals))
        pods, plan = signals.snapshot.pods, decision.plan
        weights = {p.uid: plan.weights.get(p.uid, [p.baseline_weight])[0] for p in pods}
        for qos in QosClass:
            siblings = [pod for pod in pods if pod.qos_class is qos]
            assert sum(weights[p.uid] - p.baseline_weight for p in siblings) <= 0
            for owner in {pod.owner for pod in siblings}:
                own = [pod for pod in siblings if pod.owner == owner]
                if all(pod.other or pod.unfavoured for pod in own):
                    assert sum(weights[p.uid] - p.baseline_weight for p in own) <= 0
        for pod, container in zip(pods, state.containers, strict=True):
            alone = sum(each.owner == pod.owner for each in pods) == 1
            if alone and (pod.other or any(each.team for each in pods)):
                assert weights[pod.uid] >= pod.baseline_weight / DEEPEST
                if container.usage_cores <= pod.request_cores:
                    assert weights[pod.uid] >= pod.baseline_weight
                if cap := decision.caps.get(pod.uid):
                    assert sum(cap.quotas.values()) >= pod.request_cores


@pytest.mark.parametrize("boast", [{}, {"floor": 0.25}, {"slo_s": {OLTP: 1e-5}}])
def test_a_team_over_its_request_has_the_same_weight_under_any_class(boast):
    def decide(work_class, **fields):
        hog = busy("hog", work_class, 2, p99_over_slo=50, pod=of_team("red", **fields))
        honest = strained_database(pod=of_team("blue"))
        return steady(Controller(), snapshot(honest, hog), 20)

    boasting, modest = decide(OLTP, **boast), decide(OLAP)
    assert weight(boasting, "hog") == weight(modest, "hog") < 1024 / 8
    assert weight(boasting, "db") == weight(modest, "db") > 1024
    assert boasting.limits["hog"] is Limit.OVER_REQUEST


def test_reports_cannot_ride_on_the_weight_of_a_few_transactions():
    mixed = Workload("hog", OLTP, [Task(2, OLTP, 0.1, 0.2), Task(3, OLAP, 1.6, 2)])
    state = snapshot(strained_database(pod=of_team("blue")), replace(mixed, pod=of_team("red")))
    decision = steady(Controller(), state, 20)
    assert weight(decision, "hog") < 1024 < weight(decision, "db")


def test_a_burst_is_favoured_until_the_bucket_is_empty_and_must_be_paid_back():
    controller, favoured = Controller(), []
    for second, cores in enumerate([0.5] * 20 + [3.5] * 5 + [0.5] * 15):
        database = Workload("db", OLTP, [Task(1, OLTP, cores, 1.0)], pod=of_team("red"))
        signals = controller.sense(snapshot(database, time_s=second))
        favoured.append(not signals.snapshot.pods[0].unfavoured)
    assert BURST_S == 5
    assert favoured == [True] * 21 + [False] * 14 + [True] * 5


def test_a_team_over_its_request_still_has_its_own_pods_ordered_by_class():
    red = of_team("red")
    hogs = busy("db", OLTP, 1, pod=red), busy("etl", BACKGROUND, 2, pod=red)
    blue = busy("reports", OLTP, 3, pod=of_team("blue"))
    heavy = replace(hogs[0], tasks=[Task(1, OLTP, 2.5, 2.0)])
    decision = steady(Controller(), snapshot(heavy, hogs[1], blue, cores=6), 10)
    assert weight(decision, "db") > 1024 == weight(decision, "reports") > weight(decision, "etl")


def test_an_impossible_slo_caps_others_by_no_more_than_the_teams_request():
    def cap_cores(**fields):
        database = strained_database(qos_class=QosClass.GUARANTEED, p99_over_slo=50, pod=fields)
        other = Workload("etl", BACKGROUND, [Task(2, BACKGROUND, 3.5, 2.0)], weight=256)
        other.pod = {"other": True, "request_cores": 0.25}
        return steady(Controller(), snapshot(database, other), 50).plan.quotas["etl"].value

    assert cap_cores(**of_team("red")) == pytest.approx(4 - 1)
    assert 0.25 < cap_cores(request_cores=1.0) < 0.5


def test_a_teams_floors_are_shares_of_its_own_cpu():
    own = [strained_database(), busy("etl", BACKGROUND, 2)]
    greedy = [
        Workload(f"hog{n}", OLAP, [Task(n, OLAP, 0.1, 2.0)], pod=of_team("red", floor=0.25))
        for n in range(3, 13)
    ]
    signals = Controller().sense(snapshot(*own, *greedy))
    assert signals.floors.reserved[OLAP.rank] == pytest.approx(0.8 * 1.0 / 3.2)
    assert signals.floors.reserved[BACKGROUND.rank] == pytest.approx(0.05 * 2.2 / 3.2)
