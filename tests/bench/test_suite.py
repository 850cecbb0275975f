"""The suite's bookkeeping, its peers' arithmetic, and each arm on the real kernel."""

import os
import re
from contextlib import contextmanager, suppress
from dataclasses import replace

import numpy as np
import pytest

from bench.intervals import pooled_ratio
from bench.suite import method, report
from bench.suite.arms import ARMS, in_charge
from bench.suite.arrivals import Arrivals, Dealer, Log, level
from bench.suite.client import Record, Run
from bench.suite.comparison import Comparison, capacity_cores
from bench.suite.deployment import Deployment, why_unplayable
from bench.suite.figures import Figures, Served
from bench.suite.peers import BETWEEN_PODS, INSIDE
from bench.suite.peers.parties import Allocator
from bench.suite.peers.peer import Both, Peer
from bench.suite.peers.suppress import next_quota
from bench.suite.results import Key, Result, Results
from bench.suite.scenarios import MAIN, SCENARIOS, Stream
from bench.suite.targets import targets
from bench.suite.workloads.shop import PAYMENT, REPORT

STREAMS = {
    MAIN: Stream("orders", PAYMENT, 0.5, sessions=1),
    "reports": Stream("orders", REPORT, 1.0, sessions=1),
}


def log_of(due_s, ended_s, cost_s=0.1):
    return Log(list(due_s), list(due_s), list(ended_s), [cost_s] * len(due_s))


def figures(late, other_cores=1.0):
    """Of a thousand payments, and one report."""
    due_s = np.arange(1000) / 200
    payments = log_of(due_s, due_s + np.where(np.arange(1000) < late, late / 100 + 0.02, 0.001))
    logs = {MAIN: payments, "reports": log_of([0], [1], 5 * other_cores)}
    record = Record(logs, busy_cores=2, agent_cores=0, ended_s=20)
    return Figures.of(record, Run(STREAMS, 0, 5, ""))


def results_of(late_by_arm):
    """Each arm has a count of late payments for each round, in every scenario."""
    played = [
        Result(key=Key(scenario, "rounds", number, arm), runs=[made])
        for arm, lates in late_by_arm.items()
        for number, made in enumerate(map(figures, lates))
        for scenario in SCENARIOS
    ]
    return Results(machine="<b>", seed=0, played=played)


def test_half_of_the_scenarios_have_one_role_and_one_pool():
    assert 2 * sum(each.one_pool for each in SCENARIOS.values()) >= len(SCENARIOS)


def test_unfinished_work_is_late_and_work_across_an_end_counts_in_proportion():
    log = log_of([-1.0, 1, 2, 9], [3, 2, 6, 11])
    log.add(9.5, 0.1)
    served = Served.of(STREAMS["reports"], log, seconds=10, ended_s=13)
    assert (served.judged, served.late) == (4, 2)
    assert served.work_cores == pytest.approx((0.75 + 1 + 1 + 0.5) * 0.1 / 10)


def test_every_request_of_a_deck_is_dealt_before_any_comes_again():
    dealer = Dealer(STREAMS["reports"], [1, 2, 3], "seed")
    first, second = ({dealer.deal() for _ in range(3)} for _ in range(2))
    assert first == second
    assert {cost_s for _, cost_s in first} == {1, 2, 3}


def due_s(paces, seed="1"):
    """Five seconds at each pace."""
    source = Arrivals(Stream("orders", PAYMENT, 0.5, sessions=1, together=2), 0.005, seed)
    steps = enumerate(np.repeat(paces, 10))
    return np.concatenate([source.during(step / 2, 0.5, pace) for step, pace in steps])


def test_arrivals_follow_the_pace_and_otherwise_depend_on_the_seed_alone():
    first = due_s([1, 0, 3])
    assert np.histogram(first, [0, 5, 10, 15])[0].tolist() == [500, 0, 1500]
    assert (first == due_s([1, 0, 3])).all()
    assert (first != due_s([1, 0, 3], seed="2")).all()


def test_a_machine_of_half_the_speed_gets_the_same_arrivals_in_twice_the_time():
    assert due_s([0.5, 0.5]) == pytest.approx(2 * due_s([1]))


def test_the_warm_up_is_at_the_first_level():
    stream = Stream("orders", PAYMENT, 0.5, sessions=1, levels=(1, 3))
    assert [level(stream, time_s, 20) for time_s in (-15, 9.9, 10, 20)] == [1, 1, 3, 3]


def test_suppress_shrinks_at_once_grows_slowly_and_ignores_small_changes():
    quotas = [next_quota(1.0, budget) for budget in (0.3, -1, 1.9, 1.01)]
    assert quotas == pytest.approx([0.3, 0.02, 1.2, 1.0])


def test_parties_settles_near_the_least_that_meets_each_target():
    needs, allocator = {"a": 1.1, "b": 0.25}, Allocator(["a", "b"], step_cores=0.1)
    seen = []
    for _ in range(1000):
        allocator.sample(
            {n: 0.5 if allocator.cores[n] >= need else -1 for n, need in needs.items()}
        )
        seen.append(list(allocator.cores.values()))
    assert np.median(seen[500:], axis=0) == pytest.approx([1.167, 0.267], abs=0.01)


def test_the_interval_of_a_pooled_ratio_holds_the_truth_nineteen_times_in_twenty():
    random = np.random.default_rng(0)

    def holds():
        noises = (random.lognormal(0, spread, (4, 2)) for spread in (0.1, 0.2, 0.3, 0.6))
        found = pooled_ratio([[(a / 2, b) for a, b in each] for each in noises], np.mean)
        return found.low <= 0.5 <= found.high

    assert np.mean([holds() for _ in range(300)]) == pytest.approx(0.95, abs=0.035)


@pytest.mark.parametrize(
    ("lates", "expected"), [((0, 5, 15), 1.25), ((0, 0, 0), 1.5), ((20, 0, 0), 0.25)]
)
def test_capacity_is_where_one_in_a_hundred_is_first_late(lates, expected):
    ladder = [figures(late, cores) for late, cores in zip(lates, (0.5, 1, 1.5), strict=True)]
    assert capacity_cores([ladder, ladder]) == pytest.approx(expected)


def test_the_best_peers_are_combined_and_a_second_campaign_plays_nothing(monkeypatch):
    results, best = Results(machine="m", seed=0), Both(BETWEEN_PODS[2], INSIDE[3])

    @contextmanager
    def pretend(deployment, arm, peer):
        parts = {*vars(peer).values()} & {*vars(best).values()}
        yield lambda run: figures(40 - 15 * len(parts))

    monkeypatch.setattr(method.Campaign, "_deployment", None)
    for stand_in in (pretend, None):
        monkeypatch.setattr(method, "in_charge", stand_in)
        with method.Campaign("reports", results, results.played.append) as campaign:
            campaign.play(method.Plan(ARMS, rounds=4, ladders=0, screened=True))

    assert Comparison(results).peers == {"reports": repr(best)}
    arms = [each.key.arm for each in results.played if each.key.stage == "rounds"]
    orders = {tuple(each) for each in np.reshape(arms, (4, len(ARMS)))}
    assert len(orders) > 1
    assert all(set(order) == set(ARMS) for order in orders)


def test_the_released_version_is_the_best_peer_where_it_does_better():
    runs = Comparison(results_of({"peer": [30], "released": [20]}))
    assert runs.best("reports") == "released"


def test_a_suite_goes_on_from_its_file_and_refuses_one_that_differs(tmp_path):
    path, results = tmp_path / "results.json", results_of({"kernel": [3]})
    results.save(path)
    assert Results.resume(path, "<b>", 0).find(results.played[0].key)
    with pytest.raises(ValueError, match="runs of seed 0 on <b>"):
        Results.resume(path, "<b>", 1)
    path.write_text("{")
    with pytest.raises(ValueError, match="holds no results"):
        Results.resume(path, "<b>", 0)


@pytest.mark.slow
def test_the_report_shows_losses_and_needs_no_other_file():
    lates = {"kernel": [500, 510], "peer": [12, 13], "rules": [20, 21], "hdrl": [40, 41]}
    results = results_of(lates)

    met = {target.about: target.met for target in targets(Comparison(results))}
    assert met["Weighted violations at most 0.1 of the kernel's"]
    assert met["Weighted violations at most 0.4 of the best peer's"] is False
    assert met["In no scenario worse than rules, beyond the interval"] is False
    assert met["In no scenario worse than released, beyond the interval"] is None
    page = report.page(results)
    assert "&lt;b&gt;" in page
    assert 'class="missed"' in page
    assert not re.search(r"<script|src=|href=\"[^#]", page)


@pytest.mark.full
@pytest.mark.parametrize("name", ["mixed-qos", "reports", "sysbench-mysql", "sysbench-mariadb"])
def test_every_arm_serves_every_stream_and_leaves_the_node_as_it_was(name):
    if reason := why_unplayable():
        pytest.skip(reason)
    scenario = SCENARIOS[name]
    streams = {key: replace(each, cores=None) for key, each in scenario.streams.items()}
    with Deployment(scenario) as ready:
        pods = ready.site.pods.values()
        main = ready.site.pods[streams[MAIN].pod]
        groups = [*ready.node.qos_cgroups.values()]
        groups += [each for pod in pods for each in (pod.cgroup, pod.container)]

        def settings():
            cgroups = [(each.weight(), each.quota_us(), bool(each.tids())) for each in groups]
            return cgroups, demoted(main.container.tids())

        before = settings()
        peers = [p for p in BETWEEN_PODS + INSIDE if p.suits(scenario, main.server.dialect)]
        for arm, peer in [*(("peer", p) for p in peers), ("released", Peer()), ("hdrl", Peer())]:
            with in_charge(ready, arm, peer) as play:
                played = play(Run(streams | {MAIN: scenario.streams[MAIN]}, 0, 1, "seed"))
            assert all(each.work_cores for each in played.streams.values()), (arm, peer)
            assert settings() == before, (arm, peer)


def demoted(tids):
    found = set()
    for tid in tids:
        with suppress(ProcessLookupError):
            if os.sched_getscheduler(tid) or os.getpriority(os.PRIO_PROCESS, tid):
                found.add(tid)
    return found
