import pytest

from tests.analysis.canary import START_S, Canary, database, work


def violating(stable, candidate, operations=1000):
    def report(node, on, elapsed_s):
        return [database(work("oltp", operations, operations * (candidate if on else stable)))]

    return report


@pytest.mark.parametrize("samples_per_window", [48, 80, 20_000])
def test_a_database_with_no_violations_passes_a_default_step_in_about_five_minutes(
    samples_per_window,
):
    canary = Canary(violating(0, 0, samples_per_window))
    assert canary.decide().verdict == "Passed"
    assert 240 <= canary.elapsed_s <= 300


def test_no_violations_among_a_few_samples_is_not_certainty():
    status = Canary(violating(0, 0, operations=32), duration_s=60).run(180)
    assert status.verdict == "Inconclusive"
    assert status.findings[0].high > status.findings[0].margin


def test_a_gain_passes_only_when_the_step_is_over_with_its_effect_and_interval():
    canary = Canary(violating(0.3, 0.02), duration_s=600)
    assert canary.run(580).reason == "Collecting"
    finding = next(each for each in canary.run(20).findings if each.metric == "SloViolations")
    assert canary.status.verdict == "Passed"
    assert (finding.database, finding.role, finding.work_class) == ("orders", "primary", "oltp")
    assert finding.low < finding.effect == pytest.approx(-0.28)
    assert finding.effect < finding.high < 0


@pytest.mark.parametrize("canaries", [1, 10])
def test_gross_harm_fails_within_two_minutes(canaries):
    canary = Canary(violating(0.01, 0.5), canaries, duration_s=1800)
    assert (canary.decide().verdict, canary.status.reason) == ("Failed", "Harm")
    assert canary.elapsed_s <= 120
    assert "orders primary oltp" in canary.status.message


@pytest.mark.parametrize("always_late", [0.6, 0.92, 0.97, 0.995])
@pytest.mark.parametrize("harms", [True, False])
def test_operations_that_are_late_in_both_arms_hide_no_harm_to_the_rest(always_late, harms):
    def report(node, on, elapsed_s):
        late, wait_s = (1, 40.0) if on and harms else (always_late, 0.1)
        return [database(work("oltp", 2000, round(2000 * late), wait_s=wait_s))]

    assert Canary(report).decide().verdict == ("Failed" if harms else "Passed")


def test_a_margin_is_never_so_wide_that_every_operation_may_be_late():
    assert Canary(violating(0.92, 1)).decide().verdict == "Failed"


def test_a_failure_is_final():
    canary = Canary(violating(0.01, 0.5))
    failed = canary.decide()
    canary.report = violating(0, 0)
    assert canary.run(600) == failed


def test_one_burst_is_not_blamed_on_the_candidate():
    for begins_s in range(0, 200, 20):

        def report(node, on, elapsed_s, begins_s=begins_s):
            return [database(work(over_slo=900 if 0 <= elapsed_s - begins_s < 60 else 0))]

        assert Canary(report).run(400).verdict != "Failed"


@pytest.mark.parametrize(
    ("candidate", "settings", "verdict"),
    [
        (0.044, {}, "Passed"),
        (0.08, {}, "Failed"),
        (0.08, {"margin": "200%"}, "Passed"),
        (0.08, {"absolute_margin": "10%"}, "Passed"),
    ],
)
def test_the_margin_decides_what_is_harm(candidate, settings, verdict):
    assert Canary(violating(0.04, candidate), **settings).decide().verdict == verdict


def test_a_longer_step_has_a_finer_absolute_margin():
    report = violating(0.005, 0.01, operations=100_000)
    assert Canary(report, duration_s=240).decide().verdict == "Passed"
    assert Canary(report, duration_s=1800).decide().verdict == "Failed"


def test_harm_that_begins_in_a_pause_still_fails():
    canary = Canary(violating(0.02, 0.02))
    assert canary.decide().verdict == "Passed"
    canary.report = violating(0.02, 0.1)
    assert canary.run(1200).verdict == "Failed"


def test_a_backlog_that_ruins_both_arms_never_passes():
    canary = Canary(lambda node, on, s: [database(work(over_slo=1000 if s >= 0 else 0))])
    assert canary.decide().verdict == "Inconclusive"
    assert "before the step" in canary.status.message


def test_harm_to_a_quiet_replica_is_not_hidden_by_a_busy_primary():
    def report(node, on, elapsed_s):
        replica = database(work("oltp", 200, 20 if on else 2), role="replica")
        return [database(work("oltp", 100_000, 1000)), replica]

    status = Canary(report).decide()
    assert (status.verdict, status.findings[0].role) == ("Failed", "replica")


def test_background_work_may_be_taken_down_to_its_floor_but_not_below():
    def squeezed(starved_s):
        def report(node, on, elapsed_s):
            counts = {"cpu_s": 1, "wait_s": 39, "starved_s": starved_s} if on else {"cpu_s": 25}
            return [database(), database(work("background", None, None, **counts), name="etl")]

        return Canary(report).decide()

    assert squeezed(starved_s=0).verdict == "Passed"
    starved = squeezed(starved_s=15)
    assert (starved.verdict, starved.findings[0].metric) == ("Failed", "Starvation")


def test_replication_lag_is_harm():
    status = Canary(lambda node, on, s: [database(replication_lag_s=9 if on else 0.2)]).decide()
    assert (status.verdict, status.findings[0].metric) == ("Failed", "ReplicationLag")


@pytest.mark.parametrize("field", ["restarts", "failed_probes"])
def test_incidents_fail_a_candidate_only_if_the_stable_revision_lacks_them(field):
    def every(arms):
        def report(node, on, elapsed_s):
            return [database(**{field: int(on in arms and elapsed_s >= 0)})]

        return Canary(report).decide()

    assert every({True}).verdict == "Failed"
    assert every({True}).findings[0].metric.lower() == field.replace("_", "")
    assert every({True, False}).verdict == "Passed"


@pytest.mark.parametrize("operations", [None, 5])
def test_without_enough_latencies_run_queue_wait_decides_and_status_says_so(operations):
    def waiting(wait_s):
        over_slo = operations and 0
        return lambda node, on, s: [database(work("oltp", operations, over_slo, wait_s=wait_s(on)))]

    passed = Canary(waiting(lambda on: 0.2)).decide()
    assert passed.verdict == "Passed"
    assert "orders primary oltp judged by run-queue wait" in passed.message
    failed = Canary(waiting(lambda on: 3 if on else 0.2)).decide()
    assert (failed.verdict, failed.findings[0].metric) == ("Failed", "RunQueueWait")


def test_a_candidate_under_which_nothing_finishes_fails():
    stuck = work("oltp", 0, 0, cpu_s=0.1, wait_s=100)
    canary = Canary(lambda node, on, s: [database(stuck if on else work())])
    assert canary.decide().verdict == "Failed"


def test_rare_reports_and_passing_vacuums_do_not_hold_a_rollout():
    def report(node, on, elapsed_s):
        vacuum = [work("background", None, None)] if 120 <= elapsed_s < 160 else []
        return [database(work(), work("olap", 1, 0), *vacuum)]

    canary = Canary(report)
    assert canary.decide().verdict == "Passed"
    assert canary.elapsed_s == 240


def test_judging_again_counts_nothing_twice():
    once, often = Canary(violating(0.02, 0.03)), Canary(violating(0.02, 0.03))
    for _ in range(15):
        once.run(20), often.run(20)
        for later_s in range(8, 20):
            often.judge(START_S + often.elapsed_s + later_s)
    assert often.status == once.status


def test_short_intervals_are_judged_alike():
    for candidate, verdict in ((0.01, "Passed"), (0.6, "Failed")):
        canary = Canary(violating(0.01, candidate), duration_s=20, interval="1s")
        assert canary.decide(limit_s=30).verdict == verdict
