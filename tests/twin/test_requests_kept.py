"""What teams and other pods really receive, once their weights have gone through a scheduler."""

import numpy as np
import pytest

from dbsched_api.classes import WorkClass
from dbsched_control.model.onnx import OnnxModel, read
from dbsched_control.policies.hdrl import Hdrl
from dbsched_control.policies.rules import Rules
from dbsched_training.twin.run import ticks
from dbsched_training.twin.simulator import Simulator
from tests.control.test_guard import Reckless, pick
from tests.twin.builders import busy, node, pod, work

POLICIES = {
    "rules": lambda rng: Rules(),
    "hdrl": lambda rng: Hdrl(OnnxModel(read("hdrl"))),
    "reckless": Reckless,
}


def play(policy, *pods, **fields):
    simulator = Simulator(node(*pods, cores=2, duration_s=40, warm_up_s=5, **fields))
    for _ in ticks(simulator, policy):
        pass
    return simulator.outcomes().pods


def cores(served):
    return sum(each.usage_cores for each in served.values())


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("seed", range(4))
def test_each_owner_gets_its_request_beside_work_that_would_take_everything(policy, seed):
    rng = np.random.default_rng(seed)
    requests = rng.dirichlet([3] * 5) * rng.uniform(0.6, 1)
    boast = {"slo_s": {"oltp": 1e-5}}
    pods = [
        pod("own", work(load=1.5), **boast),
        pod("red", work(load=pick(rng, [0.05, 1.5])), team="red", **boast),
        pod("blue", busy(pick(rng, WorkClass), 2), team="blue"),
        pod("first", busy(sessions_per_core=2), other=True),
        pod("second", busy(sessions_per_core=4), other=True),
    ]
    for each, request in zip(pods, requests, strict=True):
        each |= {"request": request, "tier": pick(rng, ["Burstable", "Burstable", "Guaranteed"])}
    served = play(POLICIES[policy](rng), *pods, seed=seed)
    for each in pods:
        wanted = min(each["request"], each["workloads"][0]["load"] or 1)
        assert cores(served[each["name"]]) > 0.95 * 2 * wanted, each["name"]


@pytest.mark.parametrize("policy", ["rules", "hdrl"])
@pytest.mark.parametrize("seed", range(2))
def test_a_hog_gains_nothing_by_being_called_oltp_and_the_honest_team_loses_nothing(policy, seed):
    def beside_a_hog_called(work_class):
        pods = (
            pod("honest", work(load=0.2), team="blue", request=0.3, slo_s={"oltp": 0.012}),
            pod("hog", busy(work_class, 4), team="red", request=0.2, slo_s={work_class: 1e-5}),
            pod("other", busy(sessions_per_core=4), other=True, request=0.2),
        )
        served = play(POLICIES[policy](None), *pods, seed=seed)
        return cores(served["hog"]), served["honest"][WorkClass.OLTP].p99_s

    (boasting, p99_s), (modest, usual_p99_s) = map(beside_a_hog_called, ("oltp", "olap"))
    assert boasting < 1.03 * modest
    assert p99_s < 1.1 * usual_p99_s
