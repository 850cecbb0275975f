"""What `status` says of a model in shadow."""

import pytest
from rich.console import Console

from dbsched_api.schedule_status import AgainstRules, ShadowReport
from dbsched_cli.views.status import _shadow


@pytest.mark.parametrize(
    ("counts", "said"),
    [
        (AgainstRules(ticks=200, order=80, cap=30), "statements first in 40%, other caps in 15%"),
        (
            AgainstRules(ticks=200),
            "of 200 sampled decisions under contention, the model chose much",
        ),
    ],
)
def test_it_says_how_often_the_model_differed_from_rules(counts, said):
    figures = {"ticks": 300, "divergence": 0.1, "overridden_ticks": 0, "against_rules": counts}
    console = Console(width=200)
    with console.capture() as printed:
        console.print(_shadow(ShadowReport(revision="r", **figures)))
    assert said in printed.get()
