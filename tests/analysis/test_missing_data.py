from tests.analysis.canary import Canary, database, work

HUNG = work("oltp", None, None, stale=True)


def healthy(node, on, elapsed_s):
    return [database()]


def test_a_latency_source_that_hangs_in_mid_canary_holds_and_then_fails():
    canary = Canary(lambda node, on, s: [database(HUNG if s >= 200 else work())])
    held = canary.run(400)
    assert (held.verdict, held.reason) == ("Inconclusive", "NoData")
    assert "orders: the latency source of oltp has failed or hung on node canary-0" in held.message
    assert (canary.decide().verdict, canary.status.reason) == ("Failed", "NoData")
    assert canary.elapsed_s == 500
    assert "Passed" not in dict(canary.seen)


def test_a_source_that_hangs_only_under_the_candidate_fails_it():
    canary = Canary(lambda node, on, s: [database(HUNG if on else work())])
    assert (canary.decide().verdict, canary.status.reason) == ("Failed", "NoData")


def test_a_verdict_of_passed_is_withdrawn_when_the_data_stops():
    canary = Canary(healthy)
    assert canary.decide().verdict == "Passed"
    canary.report = lambda node, on, s: None
    assert "no windows have arrived on node canary-0" in canary.run(120).message
    assert canary.decide().verdict == "Failed"


def test_a_short_outage_only_delays():
    canary = Canary(lambda node, on, s: [database(HUNG if 160 <= s < 240 else work())])
    assert canary.decide().verdict == "Passed"
    assert canary.elapsed_s > 300


def test_no_traffic_holds_for_as_long_as_it_lasts_although_batch_work_runs():
    def report(node, on, elapsed_s):
        orders = work("oltp", 0, 0, cpu_s=0.5) if elapsed_s < 1800 else work()
        return [database(orders), database(work("background", None, None), name="etl")]

    canary = Canary(report)
    held = canary.decide(limit_s=1800)
    assert (held.verdict, held.reason) == ("Inconclusive", "NoTraffic")
    assert "no traffic on orders" in held.message
    assert canary.decide(limit_s=3600).verdict == "Passed"


def test_nor_do_a_databases_reports_stand_in_for_its_transactions():
    report = database(work("oltp", 0, 0, cpu_s=0.5), work("olap", None, None))
    assert Canary(lambda *_: [report]).decide().reason == "NoTraffic"


def test_a_job_that_runs_no_server_is_not_missing_data():
    assert Canary(lambda *_: [database(), database(HUNG, role="job")]).decide().verdict == "Passed"


def test_an_idle_pod_with_no_latency_source_is_no_traffic():
    idle = work("oltp", None, None, cpu_s=0.01, wait_s=0)
    assert Canary(lambda node, on, s: [database(idle)]).run(400).reason == "NoTraffic"


def test_an_idle_replica_neither_holds_its_primary_nor_is_said_to_have_passed():
    idle = database(work("oltp", 0, 0, cpu_s=0.2), role="replica")
    status = Canary(lambda *_: [database(), idle]).decide()
    assert (status.verdict, status.judged) == ("Passed", ("orders primary oltp",))
    assert {each.role for each in status.findings} == {"primary"}


def test_busy_work_that_has_no_measure_never_passes():
    blind = work("oltp", None, None, wait_s=None)
    assert Canary(lambda *_: [database(blind)]).decide().verdict == "Inconclusive"


def test_idle_nodes_do_not_thin_out_starvation_or_lag():
    def starving(node, on, elapsed_s):
        busy = {"cpu_s": 1, "wait_s": 39, "starved_s": 10 * on}
        counts = busy if node == "canary-0" else {"cpu_s": 0.01, "wait_s": 0}
        return [database(work("background", None, None, **counts))]

    def lagging(node, on, elapsed_s):
        return [database(replication_lag_s=9 if on and node == "canary-0" else 0)]

    for report in (starving, lagging):
        assert Canary(report, canaries=12).decide().verdict == "Failed"


def test_a_policy_of_batch_work_alone_can_pass():
    assert (
        Canary(lambda *_: [database(work("background", None, None))]).decide().verdict == "Passed"
    )


def test_an_entry_in_shadow_holds_nothing_up():
    def report(node, on, elapsed_s):
        return [database(), database(HUNG, name="new")]

    assert Canary(report, watched={"new"}).decide().verdict == "Passed"
    assert Canary(report).decide().verdict == "Failed"


def test_the_windows_around_a_failover_are_discarded():
    def report(node, on, elapsed_s):
        role = "replica" if elapsed_s < 100 else "primary"
        awful = work(over_slo=1000 if 80 <= elapsed_s <= 120 and on else 0)
        return [database(awful, role=role, tainted="Failover" if elapsed_s == 100 else None)]

    status = Canary(report).decide()
    assert status.verdict == "Passed"
    assert {each.effect for each in status.findings if each.metric == "SloViolations"} == {0}
    assert {each.role for each in status.findings} == {"primary"}


def test_a_crash_loop_fails_although_every_window_is_discarded():
    def report(node, on, elapsed_s):
        crashed = elapsed_s >= 0 and elapsed_s % 60 == 0
        return [database(restarts=int(crashed), tainted="Restart" if crashed else None)]

    assert Canary(report).decide().verdict == "Failed"


def test_a_node_that_never_takes_up_the_candidate_fails_it():
    canary = Canary(healthy)
    canary.status = None  # This makes the simulated agents stay on the stable revision.
    canary.run(100, judging=False)
    canary.judge(1_800_000_107)
    assert "the candidate is not in force" in canary.status.message


def test_one_silent_node_among_many_is_tolerated():
    def report(node, on, elapsed_s):
        return None if node == "canary-3" and elapsed_s > 0 else [database()]

    assert Canary(report, canaries=12).decide().verdict == "Passed"
    assert Canary(report, canaries=4).decide().verdict == "Failed"


def test_the_operators_own_absence_is_not_held_against_the_candidate():
    canary = Canary(healthy, duration_s=1200)
    canary.run(200)
    canary.run(900, judging=False)
    assert canary.decide().verdict == "Passed"
    assert canary.elapsed_s == 1200


def test_a_damaged_ledger_starts_the_evidence_afresh():
    for damage in ("", "v1:!!", "v1:AAAA", "v2:anything"):
        canary = Canary(healthy)
        canary.status = canary.run(220).model_copy(update={"ledger": damage})
        assert canary.run(40).verdict == "Inconclusive"
        assert canary.decide().verdict == "Passed"
