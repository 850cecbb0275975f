"""Which periods make one incident, and who is blamed."""

from dataclasses import replace

import numpy as np
import pytest
import typer
from rich.console import Console

from dbsched_agent.accounting.amounts import Measure
from dbsched_agent.engines.report import Caller
from dbsched_agent.telemetry.periods.symptoms import Symptoms
from dbsched_agent.telemetry.periods.tally import Hold, Tally
from dbsched_api.classes import CLASSES
from dbsched_cli.incidents import find_incidents
from dbsched_cli.units import parse_span_s
from dbsched_cli.views.incidents import render
from tests.incidents.periods import NOW_S, neighbour, period, work


def causes(*periods):
    return [(each.cause, each.duration_s) for each in find_incidents(periods)]


def test_a_lull_or_a_blip_does_not_split_an_incident_but_another_cause_does():
    first = period(0, 20, "lock"), period(20, 5), period(25, 20, "lock"), period(45, 5, "runQueue")
    later = period(50, 5), period(100, 20, "lock"), period(120, 20, "other")
    assert causes(*first, *later) == [("LockHolder", 50), ("LockHolder", 20), ("NotCpu", 20)]


def test_a_stop_begins_another_incident_of_which_less_is_known():
    found = find_incidents([period(0, 20, "runQueue"), period(20, 20, "runQueue", watched=False)])
    assert ["stop --clear" in each.cure for each in found] == [False, True]


def test_an_incident_in_the_kernels_turn_is_put_down_to_the_switchback():
    etl = neighbour("team/etl", 3, "etl")
    (incident,) = find_incidents([period(0, 20, "runQueue", neighbours=[etl], kernels_turn=True)])
    assert "measureGain" in incident.cure


def test_the_newcomer_is_blamed_and_not_the_neighbour_that_was_always_busy():
    steady = neighbour("team/indexer", 2.2)
    calm = period(0, 600, neighbours=[steady])
    reports = period(600, 30, "runQueue", neighbours=[steady], classes={"olap": work(1.4)})
    assert causes(calm, reports) == [("SlowStatements", 30)]
    assert causes(reports) == [("Neighbour", 30)]


def test_small_neighbours_count_together_and_a_managed_one_is_named_with_its_entry():
    crowd = [neighbour(f"team/etl-{n}", 0.9 + n / 100, "etl") for n in range(3)]
    slow = period(0, 30, "runQueue", neighbours=crowd, classes={"olap": work(1.0)})
    (incident,) = find_incidents([slow])
    assert "team/etl-2, of the entry etl" in incident.sentence
    assert "Enforce" in incident.cure


@pytest.mark.parametrize(("wait_s", "symptom"), [(9.0, "runQueue"), (2.0, "other")])
def test_sleep_is_blamed_only_if_it_dwarfs_the_wait_for_a_cpu(wait_s, symptom):
    amounts = np.full((len(CLASSES), len(Measure)), np.nan)
    amounts[0, [Measure.PRESENT_S, Measure.SLO_S]] = 5, 0.02
    late = [500, 17 + wait_s, 1, wait_s, 0]
    tally = Tally(amounts, 5.0, times={CLASSES[0]: np.array([late, late])})
    assert Symptoms().judge(tally) == ("oltp", symptom)


def test_waits_for_a_lock_that_was_just_released_are_not_put_on_the_next_cause():
    amounts = np.full((len(CLASSES), len(Measure)), np.nan)
    amounts[0, [Measure.PRESENT_S, Measure.SLO_S]] = 5, 0.02
    late, symptoms = [50, 303, 1, 2, 300], Symptoms()
    tally = Tally(amounts, 5.0, times={CLASSES[0]: np.array([late, late])})
    held = replace(tally, holders={Caller(): Hold(5, 40, 7, True)})
    judged = [symptoms.judge(each)[1] for each in (held, tally, tally)]
    assert judged == ["lock", "lock", "runQueue"]


def test_cpu_that_no_pod_used_went_to_the_nodes_own_programs():
    assert causes(period(0, 30, "runQueue", pods_cores=0.3)) == [("NodePrograms", 30)]


def test_a_clients_names_stay_text_in_the_terminal():
    who = {"user": "[red]app", "application": "\x1b[2Jx"}
    holder = {"who": who, "pid": 7, "idle": True, "held_s": 9, "waiters": 3}
    periods = [period(0, 10, "lock", holders=[holder])]
    screen = Console(width=300, markup=False)
    with screen.capture() as captured:
        screen.print(render("shop/orders-0", NOW_S, NOW_S + 60, periods, find_incidents(periods)))
    assert "user [red]app, application \ufffd[2Jx) sat idle" in captured.get()


def test_a_span_is_given_as_durations_or_times_and_must_run_forwards():
    assert parse_span_s("1h", "30m", NOW_S) == (NOW_S - 3600, NOW_S - 1800)
    assert parse_span_s("2027-01-15T07:00", "2027-01-15T09:30+02:00", NOW_S) == (
        NOW_S - 3600,
        NOW_S - 1800,
    )
    for since, until in (("10m", "1h"), ("2027-13-01", None), ("2030-01-01", None), ("9", None)):
        with pytest.raises(typer.BadParameter):
            parse_span_s(since, until, NOW_S)
