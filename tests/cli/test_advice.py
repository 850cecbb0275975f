"""What the report and `top` make of cases that are awkward to stage."""

from types import SimpleNamespace

import pytest
from rich.console import Group

from dbsched_api.classes import WorkClass
from dbsched_api.live import Edge, Process
from dbsched_cli.report.advice import Outlook, advise
from dbsched_cli.report.history import Amount
from dbsched_cli.terminal import show
from dbsched_cli.views.node import lock_chains


def minute(would_change_s=60, **classes):
    """Each class is given as its seconds of running, of CPU wait and of lock wait."""
    amounts = (Amount.RUNNING, Amount.CPU_WAIT, Amount.LOCK_WAIT)
    return {(Amount.WATCHED, None): 60, (Amount.WOULD_CHANGE, None): would_change_s} | {
        (amount, WorkClass(kind)): seconds
        for kind, times in classes.items()
        for amount, seconds in zip(amounts, times, strict=False)
    }


CALM = minute(oltp=(30, 0), olap=(30, 0))


@pytest.mark.parametrize(
    ("bins", "outlook", "words"),
    [
        ([minute(oltp=(30, 30))], Outlook.NO_HELP, "No other work in the policy"),
        ([minute(0, oltp=(30, 30), olap=(30, 0))], Outlook.INCOMPLETE, "nothing to change"),
        ([minute(oltp=(30, 0, 30))], Outlook.NO_HELP, "50% to locks"),
        ([minute(oltp=(30, 0, 30), olap=(10, 30))], Outlook.HELPS, "priority inheritance"),
        ([CALM] * 99 + [minute(oltp=(30, 30), olap=(30, 0))], Outlook.HELPS, "50% at worst"),
        ([CALM], Outlook.NO_HELP, "next to nothing"),
        ([minute(oltp=(30,))], Outlook.UNKNOWN, "do not account for run-queue wait"),
    ],
)
def test_enforce_is_advised_only_where_it_can_help(bins, outlook, words):
    advice = advise(bins, others=[])
    assert advice.outlook is outlook
    assert words in advice.why
    assert bool(advice.prediction) == (outlook is Outlook.HELPS)


def chains(capsys, *waits):
    known = {"pod": "shop/orders", "work_class": "oltp", "activity": "lock", "priority": "normal"}
    unknown = dict.fromkeys(("reason", "usage_cores", "wait_cores", "statement_s"))
    processes = [Process(tid=n, pid=n, **known, **unknown) for n in {*sum(waits, ())}]
    edges = [Edge(kind="lock", source=waiter, target=holder) for waiter, holder in waits]
    show(Group(*lock_chains(SimpleNamespace(processes=processes, edges=edges))))
    return capsys.readouterr().out


def test_a_deadlock_is_drawn_once_and_named(capsys):
    drawn = chains(capsys, (1, 2), (2, 3), (3, 1))
    assert (drawn.count("holds a lock"), drawn.count("a deadlock")) == (1, 1)


def test_a_queue_in_which_everyone_waits_for_all_before_fits_a_screen(capsys):
    drawn = chains(capsys, *((waiter, holder) for waiter in range(50) for holder in range(waiter)))
    assert drawn.count("holds a lock") == 1
    assert len(drawn.splitlines()) < 25
