"""An estimate may fail a canary or hold it, but passes one only together with run-queue wait."""

import pytest

from dbsched_api.schedule_status import ESTIMATE
from tests.analysis.canary import Canary, database, work


def passed_by(status):
    assert status.verdict == "Passed"
    return {each.metric for each in status.findings} - {"Starvation"}


@pytest.mark.parametrize(
    ("source", "verdict"), [(ESTIMATE, "Failed"), ("ebpf", "Passed"), ("histogram", "Passed")]
)
def test_an_estimate_that_sees_no_harm_does_not_outweigh_a_longer_wait(source, verdict):
    canary = Canary(lambda _, on, __: [database(work(source=source, wait_s=3 if on else 0.1))])
    assert canary.decide().verdict == verdict


def test_a_harmless_candidate_passes_on_both():
    canary = Canary(lambda *_: [database(work(source=ESTIMATE))])
    assert passed_by(canary.decide()) == {"SloViolations", "RunQueueWait"}
    assert canary.elapsed_s <= 300


def test_an_estimate_alone_never_passes():
    canary = Canary(lambda *_: [database(work(source=ESTIMATE, wait_s=None))])
    assert "too few windows to judge run-queue wait" in canary.decide().message


def test_an_estimate_fails_a_candidate_and_says_that_it_is_one():
    canary = Canary(lambda _, on, __: [database(work(source=ESTIMATE, over_slo=100 * on))])
    assert canary.decide().verdict == "Failed"
    assert "orders primary oltp (estimated): operations over the SLO" in canary.status.message


def test_an_uncertain_estimate_holds_a_candidate():
    canary = Canary(lambda *_: [database(work("oltp", 32, source=ESTIMATE))], duration_s=60)
    assert canary.run(180).reason == "Undecided"


@pytest.mark.parametrize("at_s", [20, 40, 60, 100, 140, 180, 220])
@pytest.mark.parametrize(
    ("first", "then", "metrics"),
    [(ESTIMATE, "ebpf", {"SloViolations"}), ("ebpf", ESTIMATE, {"SloViolations", "RunQueueWait"})],
)
def test_a_change_of_source_is_no_effect_and_holds_nothing_up(first, then, metrics, at_s):
    def report(node, on, elapsed_s):
        source = first if elapsed_s < at_s else then
        return [database(work(source=source, over_slo=400 if source == "ebpf" else 10))]

    canary = Canary(report)
    assert canary.decide().verdict == "Passed"
    assert canary.elapsed_s <= at_s + 300
    assert {each.effect for each in canary.status.findings} == {0}
    assert passed_by(canary.run(300)) == metrics


def test_a_measured_node_does_not_speak_for_one_that_estimates():
    def report(node, on, elapsed_s):
        if node == "canary-0":
            return [database(work(source="ebpf"))]
        return [database(work(source=ESTIMATE, wait_s=6 if on else 0.1))]

    assert Canary(report, canaries=2).decide().verdict == "Failed"
