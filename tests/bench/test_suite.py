"""The suite's bookkeeping, its peers' arithmetic, and each arm on the real kernel."""

import re

import numpy as np
import pytest

from bench.suite import report
from bench.suite.arrivals import Arrivals, Log, level
from bench.suite.comparison import Comparison, targets
from bench.suite.deployment import Deployment
from bench.suite.figures import Figures, Served, recovery_s
from bench.suite.operations import PAYMENT, REPORT
from bench.suite.peers import CANDIDATES
from bench.suite.peers.parties import Allocator
from bench.suite.peers.peer import Peer
from bench.suite.peers.suppress import next_quota
from bench.suite.play import play, why_unplayable
from bench.suite.results import Key, Result, Results
from bench.suite.run import Record
from bench.suite.scenarios import MAIN, SCENARIOS, Stream

PAYMENTS = Stream("orders", PAYMENT, 0.5, sessions=1)


def figures(late):
    """Of a thousand payments."""
    due_s = np.arange(1000) / 200
    log = Log(due_s, due_s + np.where(np.arange(1000) < late, 1, 0.001))
    record = Record({MAIN: log}, [[1.0]] * 6, [1.0], busy_cores=2, speed=1)
    return Figures.of(record, {MAIN: PAYMENTS}, {MAIN: 0.001})


def results_of(stage, late_by_arm):
    """Each arm, or arm and peer, has a count of late payments for each round."""
    return [
        Result(key=Key(stage, number, scenario, arm, repr(peer)), figures=made)
        for (arm, peer), lates in late_by_arm.items()
        for number, made in enumerate(map(figures, lates))
        for scenario in SCENARIOS
    ]


def test_unfinished_work_is_late_once_its_slo_has_run_out():
    log = Log(np.array([-1.0, 1, 2, 3, 9]), np.array([8, 2, 6, np.inf, np.inf]))
    served = Served.of(Stream("orders", REPORT, 1.0, sessions=1), log, 0.1, seconds=10)
    assert (served.judged, served.late, served.per_s) == (3, 2, 0.3)


def due_s(paces, seed=1):
    """Five seconds at each pace."""
    source = Arrivals(MAIN, Stream("orders", PAYMENT, 0.5, sessions=1, together=2), 0.005, seed)
    steps = enumerate(np.repeat(paces, 10))
    return np.concatenate([source.during(step / 2, 0.5, pace) for step, pace in steps])


def test_arrivals_follow_the_pace_and_otherwise_depend_on_the_seed_alone():
    first = due_s([1, 0, 3])
    assert np.histogram(first, [0, 5, 10, 15])[0].tolist() == [500, 0, 1500]
    assert (first == due_s([1, 0, 3])).all()
    assert (first != due_s([1, 0, 3], seed=2)).all()


def test_a_machine_of_half_the_speed_gets_the_same_arrivals_in_twice_the_time():
    assert due_s([0.5, 0.5]) == pytest.approx(2 * due_s([1]))


def test_the_warm_up_is_at_the_first_level():
    stream = Stream("orders", PAYMENT, 0.5, sessions=1, levels=(1, 3))
    assert [level(stream, time_s, 20) for time_s in (-15, 9.9, 10, 20)] == [1, 1, 3, 3]


@pytest.mark.parametrize(
    ("late", "expected"), [([0] * 12, 0), ([0] * 4 + [1, 1] + [0] * 6, 2), ([0] * 4 + [1] * 8, 4)]
)
def test_recovery_runs_from_a_shift_until_oltp_stays_within_its_slo(late, expected):
    assert recovery_s(late, (1, 3, 1)) == expected
    assert recovery_s(late, (1,)) is None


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


def test_the_best_peer_is_named_only_once_all_are_tuned_and_screened():
    results, (_, second) = Results(machine="m", seconds=60), CANDIDATES["idle"]
    results.runs += results_of("tuning", {("idle", second): [1]})
    assert results.tuned("idle") != second
    results.runs += results_of("tuning", {("idle", CANDIDATES["idle"][0]): [2]})
    assert results.tuned("idle") == second

    for arm in CANDIDATES:
        assert results.best_peer() is None
        late = 1 if arm == "idle" else 5
        results.runs += results_of("screening", {(arm, results.tuned(arm)): [late]})
    assert results.best_peer() == "idle"


def test_a_suite_goes_on_from_its_file_and_refuses_one_that_differs(tmp_path):
    path, runs = tmp_path / "results.json", results_of("rounds", {("kernel", Peer()): [3]})
    Results(machine="m", seconds=60, runs=runs).save(path)
    assert Results.resume(path, "m", 60).has(runs[0].key)
    with pytest.raises(ValueError, match="runs of 60 s on m"):
        Results.resume(path, "m", 12)
    path.write_text("{")
    with pytest.raises(ValueError, match="holds no results"):
        Results.resume(path, "m", 60)


@pytest.mark.slow
def test_the_report_shows_losses_and_needs_no_other_file():
    lates = {"kernel": [500, 510], "renice": [10, 11], "rules": [20, 21], "hdrl": [40, 41]}
    runs = results_of("rounds", {(arm, Peer()): each for arm, each in lates.items()})
    results = Results(machine="<b>", seconds=60, runs=runs)

    assert Comparison(results, "rounds").worse("hdrl", "rules") == list(SCENARIOS)
    assert [target.met for target in targets(results)][:2] == [True, False]
    page = report.page(results)
    assert "&lt;b&gt;" in page
    assert 'class="missed"' in page
    assert not re.search(r"<script|src=|href=\"[^#]", page)


@pytest.mark.full
def test_every_arm_serves_every_stream_and_leaves_the_node_as_it_was():
    if reason := why_unplayable():
        pytest.skip(reason)
    with Deployment(SCENARIOS["mixed-qos"]) as ready:
        groups = [*ready.node.qos_cgroups.values()]
        groups += [each for pod in ready.pods.values() for each in (pod.cgroup, pod.container)]

        def settings():
            return [(each.weight(), each.quota_us(), bool(each.tids())) for each in groups]

        before = settings()
        for arm in (*CANDIDATES, "hdrl"):
            played = play(ready, arm, CANDIDATES.get(arm, [Peer()])[0], seconds=2, seed=0)
            assert played.streams.keys() == ready.scenario.streams.keys()
            assert played.streams[MAIN].per_s > 0
            assert settings() == before, arm
