from dataclasses import replace

import pytest

from dbsched_control.compile.weights import DeadBand
from dbsched_control.constraints.weights import grant_weights
from dbsched_control.controller import Controller
from dbsched_control.plan import Limit, Plan, Reason
from dbsched_control.policies.rules import Rules
from dbsched_control.snapshot import Latency, QosClass
from tests.control.builders import (
    BACKGROUND,
    OLAP,
    OLTP,
    VECTOR,
    Task,
    Workload,
    busy,
    snapshot,
    steady,
    strained_database,
)

CALM = [Task(1, OLTP, 0.5, 0.01)]


def weights(decision):
    return {uid: setting.value for uid, setting in decision.plan.weights.items()}


@pytest.mark.parametrize(
    ("beside", "slo_s", "restored"),
    [(OLAP, 10.0, True), (OLAP, 600.0, False), (OLAP, None, False), (OLTP, 10.0, False)],
    ids=["behind reports", "with time to spare", "with no deadline", "behind transactions"],
)
def test_a_starved_batch_pod_gets_its_request_back_from_reports(beside, slo_s, restored):
    database = Workload("db", OLTP, [Task(1, OLTP, 0.4, 0.8), Task(2, beside, 1.5, 5.0)])
    fields = {"slo_s": {BACKGROUND: slo_s} if slo_s else {}, "request_cores": 1.0}
    batch = Workload("batch", BACKGROUND, [Task(3, BACKGROUND, 0.1, 3.0)], pod=fields)
    found = weights(steady(Controller(), snapshot(database, batch, cores=2), 20))
    assert (found.get("batch", batch.weight) == batch.weight) is restored


def test_an_uncontended_node_is_left_as_it_is():
    batch = Workload("batch", BACKGROUND, [Task(2, BACKGROUND, 1.0)], weight=10)
    state = snapshot(Workload("db", OLTP, CALM, p99_over_slo=0.1), batch)
    assert steady(Controller(), state, 30).plan == Plan()


@pytest.mark.parametrize(("batch_cores", "acts"), [(0.1, False), (3.0, True)])
def test_a_slight_wait_shifts_weight_only_on_a_busy_node(batch_cores, acts):
    database = Workload("db", OLTP, [Task(1, OLTP, 0.005, 0.02)])
    batch = Workload("batch", BACKGROUND, [Task(2, BACKGROUND, batch_cores)])
    assert bool(steady(Controller(), snapshot(database, batch), 5).plan.weights) is acts


def test_a_pod_with_no_slo_or_latency_is_still_ranked_by_its_class():
    state = snapshot(strained_database(), busy("reports", OLAP, 2), busy("etl", BACKGROUND, 3))
    got = weights(steady(Controller(), state, 10))
    assert got["db"] > 1024 > got["reports"] > got["etl"]


def test_a_weight_that_the_scheduler_would_take_for_a_request_is_never_raised():
    def decide(**pod):
        state = snapshot(strained_database(pod=pod), busy("etl", BACKGROUND, 2, pod=pod))
        return {"db": 1024} | weights(steady(Controller(), state, 10))

    free, held = decide(), decide(weight_is_request=True)
    assert free["db"] > held["db"] == 1024
    assert held["db"] / held["etl"] == pytest.approx(free["db"] / free["etl"], rel=0.05)


def test_budgets_move_by_at_most_a_fifth_in_a_tick():
    controller, last = Controller(), 0.1
    state = snapshot(strained_database(weight=100), busy("etl", BACKGROUND, 2, weight=900))
    for second in range(6):
        budget = steady(controller, state, 1, start_s=second).classes[OLTP].budget
        assert budget - last <= 0.2 + 1e-6
        last = budget
    assert last > 0.7


def test_a_breach_is_boosted_at_once_and_the_boost_ends_with_it():
    controller, etl = Controller(), busy("etl", BACKGROUND, 2)
    decision = steady(controller, snapshot(strained_database(p99_over_slo=3), etl), 1)
    assert decision.classes[OLTP].budget > 0.9
    assert decision.plan.weights["db"].reason is Reason.BOOST
    recovered = snapshot(strained_database(p99_over_slo=0.4), etl)
    assert steady(controller, recovered, 1, start_s=1).plan.weights["db"].reason is Reason.SHARE


def test_the_shift_is_given_back_once_the_slo_has_room():
    controller, etl = Controller(), busy("etl", BACKGROUND, 2)
    steady(controller, snapshot(strained_database(p99_over_slo=3), etl), 5)
    calm = snapshot(Workload("db", OLTP, CALM, p99_over_slo=0.1), etl)
    assert steady(controller, calm, 10, start_s=5).plan.weights
    assert not steady(controller, calm, 1000, start_s=15).plan.weights


def test_stale_latency_does_not_read_as_healthy():
    tasks = [Task(1, OLTP, 0.5, 0.2)]

    def decide(age_s):
        latency = {OLTP: Latency(0.001, 0.001, 100, 0.0, "test", age_s)}
        database = Workload("db", OLTP, tasks, p99_over_slo=0.02, pod={"latency": latency})
        return steady(Controller(), snapshot(database, busy("etl", BACKGROUND, 2)), 5)

    assert not decide(age_s=1).plan.weights
    assert weights(decide(age_s=600))["db"] > 1024


@pytest.mark.parametrize("flag", ["synchronous_replica", "runs_failover_agent"])
def test_a_pod_that_others_depend_on_keeps_its_baseline_whatever_its_class(flag):
    replica = busy("replica", OLAP, 2, pod={flag: True})
    state = snapshot(strained_database(), replica, busy("etl", BACKGROUND, 3))
    assert set(weights(steady(Controller(), state, 10))) == {"db", "etl"}


@pytest.mark.parametrize("flag", ["terminating", "hands_off"])
def test_a_pod_that_must_be_left_alone_neither_gives_nor_takes(flag):
    left = busy("left", BACKGROUND, 2, pod={flag: True})
    got = weights(
        steady(Controller(), snapshot(strained_database(), left, busy("etl", OLAP, 3)), 9)
    )
    assert set(got) == {"db", "etl"}
    assert sum(got.values()) <= 2048


def test_a_light_tenant_is_favoured_over_a_runaway_of_its_own_class():
    runaway = Workload("runaway", OLTP, [Task(2, OLTP, 2.0, 1.0)])
    state = snapshot(strained_database(), runaway, busy("etl", BACKGROUND, 3, weight=4096), cores=8)
    got = weights(steady(Controller(), state, 10))
    assert got["db"] > 1.3 * got["runaway"] > 1.3 * 1024


def test_reports_that_ride_on_a_favoured_pod_leave_their_budget_to_the_others():
    def neighbour_share(riding_cores):
        tasks = [Task(1, OLTP, 0.5, 1.0), Task(2, OLAP, riding_cores, 1.0)]
        state = snapshot(Workload("db", OLTP, tasks), busy("clickhouse", OLAP, 3))
        return steady(Controller(), state, 10).pod_shares["clickhouse"]

    assert neighbour_share(riding_cores=1.8) > 1.1 * neighbour_share(riding_cores=0.3)


def test_latency_bound_work_that_fills_the_node_shares_it_equally():
    tenants = [
        Workload(name, work_class, [Task(tid, work_class, 1.95, 6.0)], weight=weight)
        for name, work_class, tid, weight in [("a", OLTP, 1, 500), ("b", VECTOR, 2, 3000)]
    ]
    decision = steady(Controller(), snapshot(*tenants), 10)
    assert decision.pod_shares == pytest.approx({"a": 0.5, "b": 0.5})


def storm(usage, wait, with_tenant=True):
    tenant = Workload("tenant", OLTP, [Task(1, OLTP, 0.6, 0.2)], p99_over_slo=0.5)
    reports = [Task(3, OLAP, 0.2, 2.0), Task(5, BACKGROUND, 0.01)]
    return snapshot(
        Workload("storm", OLTP, [Task(2, OLTP, usage, wait)], p99_over_slo=3),
        Workload("reports", OLAP, reports, p99_over_slo=0.2),
        Workload("batch", BACKGROUND, [Task(4, BACKGROUND, 0.3, 2.0)]),
        *[tenant] * with_tenant,
    )


def test_a_runaway_tenant_gains_nothing_from_work_with_a_deadline_while_its_queue_lasts():
    controller = Controller()
    for start_s, usage in [(0, 2.4), (10, 1.5)]:
        shares = steady(controller, storm(usage, 20.0), 10, start_s=start_s).pod_shares
        assert shares["tenant"] > shares["storm"]
        assert shares["reports"] == pytest.approx(0.25, abs=0.02)
        assert shares["batch"] < 0.1
    assert steady(controller, storm(1.5, 1.0), 10, start_s=20).pod_shares["reports"] < 0.12


class FavoursTheStorm:
    def allocate(self, signals):
        claims = [9.0 if each.pod.uid == "storm" else 1.0 for each in signals.stats.groups]
        return replace(Rules().allocate(signals), shares=claims)


@pytest.mark.parametrize(("wait", "favoured"), [(1.0, True), (20.0, False)])
def test_no_policy_puts_a_tenant_that_wants_the_whole_node_before_another(wait, favoured):
    shares = steady(Controller(), storm(1.5, wait), 10, FavoursTheStorm()).pod_shares
    assert (shares["storm"] > 1.01 * shares["tenant"]) == favoured


@pytest.mark.parametrize("state", [storm(3.5, 20.0, with_tenant=False), storm(1.5, 20.0)])
def test_neither_a_lone_database_nor_one_with_a_modest_share_is_a_runaway(state):
    assert steady(Controller(), state, 10).pod_shares["reports"] < 0.12


def test_batch_work_that_fills_the_node_is_no_overload():
    state = snapshot(strained_database(), busy("a", OLAP, 2), busy("b", BACKGROUND, 3))
    assert not Controller().sense(state).classes.overloaded


def test_a_class_short_of_its_floor_gets_more_weight_until_it_has_it():
    """Here the kernel gives the batch pod only a third of what its weight promises."""
    controller, share, served = Controller(), 0.5, []
    for second in range(120):
        cores = 4 * share / 3
        database = Workload("db", OLTP, [Task(1, OLTP, 4 - cores, 1.0)], p99_over_slo=2)
        etl = Workload("etl", BACKGROUND, [Task(2, BACKGROUND, cores, 2.0)])
        share = controller.tick(snapshot(database, etl, time_s=second)).pod_shares["etl"]
        served.append(cores / 4)
    assert 0.05 <= sum(served[20:]) / 100 < 0.08


def test_a_guaranteed_rival_of_a_burstable_database_is_lowered_and_not_capped():
    rival = busy("etl", BACKGROUND, 2, qos_class=QosClass.GUARANTEED)
    decision = steady(Controller(), snapshot(strained_database(p99_over_slo=2), rival), 10)
    assert weights(decision) == {"etl": pytest.approx(1024 * 0.05 / 0.95, abs=1)}
    assert not decision.plan.quotas


def test_a_rival_that_no_weight_can_rank_is_capped_only_while_an_slo_is_at_risk():
    controller, rival = Controller(), busy("etl", BACKGROUND, 2)

    def after(seconds, start_s, p99_over_slo):
        database = strained_database(qos_class=QosClass.GUARANTEED, p99_over_slo=p99_over_slo)
        return steady(controller, snapshot(database, rival), seconds, start_s=start_s).plan.quotas

    assert not after(10, 0, p99_over_slo=0.6)
    assert 0.05 * 4 <= after(60, 10, p99_over_slo=2)["etl"].value < 0.5
    assert not after(300, 70, p99_over_slo=0.3)


@pytest.mark.parametrize(("wanted_cores", "cap_cores"), [(1.2, 2.0), (0.4, 3.0)])
def test_reports_that_fall_behind_get_what_they_ask_for_from_a_rival_beyond_weights(
    wanted_cores, cap_cores
):
    controller = Controller()

    def after(seconds, start_s, p99_over_slo):
        tasks = [Task(3, OLAP, 0.1, wanted_cores - 0.1)]
        reports = Workload(
            "reports", OLAP, tasks, qos_class=QosClass.GUARANTEED, p99_over_slo=p99_over_slo
        )
        state = snapshot(strained_database(), reports, busy("etl", BACKGROUND, 2))
        return steady(controller, state, seconds, start_s=start_s).plan.quotas

    assert not after(10, 0, p99_over_slo=0.1)
    assert after(2, 10, p99_over_slo=0.8) == {
        "etl": (pytest.approx(cap_cores, abs=0.06), Reason.SLO_AT_RISK)
    }
    assert after(30, 12, p99_over_slo=0.1)
    assert not after(40, 42, p99_over_slo=0.1)


def test_a_share_lost_to_unmanaged_pods_is_reported():
    state = snapshot(strained_database(), unmanaged=3.5)
    assert not steady(Controller(), state, 5).limits
    assert steady(Controller(), state, 20).limits == {"db": Limit.SHARE_UNREACHABLE}


@pytest.mark.parametrize(
    ("ceiling", "unmanaged", "quota"), [(None, 0, None), (2, 0, 2), (8, 2, 1.5), (2, 3, None)]
)
def test_a_limit_is_raised_only_by_permission_and_into_idle_cpu(ceiling, unmanaged, quota):
    limits = {"limit_cores": 1.0, "throttled_share": 0.5, "ceiling_cores": ceiling}
    database = Workload("db", OLTP, [Task(1, OLTP, 1.0, 1.0)], container=limits)
    quotas = steady(Controller(), snapshot(database, unmanaged=unmanaged), 3).plan.quotas
    assert (quotas["db"].value if quotas else None) == quota


def test_a_container_stays_next_to_its_memory_until_it_is_crowded_there():
    controller = Controller()
    database = Workload("db", OLTP, CALM, container={"home_cpus": (2, 3)})
    assert steady(controller, snapshot(database), 2).plan.cpusets == {"db": (2, 3)}
    crowded = replace(database, tasks=[Task(1, OLTP, 1.9, 0.1)])
    assert not steady(controller, snapshot(crowded), 1, start_s=2).plan.cpusets
    assert not steady(controller, snapshot(database), 10, start_s=3).plan.cpusets


def test_small_swings_are_written_once_in_five_seconds_and_a_large_one_at_once():
    state = snapshot(busy("a", OLAP, 1), busy("b", OLAP, 2))
    dead_band = DeadBand()

    def assign(second, share):
        granted = grant_weights(state, {"a": share, "b": 1 - share}, {})
        return dead_band.steady(replace(state, time_s=second), granted, {})["a"]

    swings = [assign(second, 0.45 if second % 2 else 0.55) for second in range(7)]
    assert swings == [1126] * 5 + [921] * 2
    assert assign(7, 0.9) == 1843
