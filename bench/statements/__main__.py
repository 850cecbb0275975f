"""python -m bench.statements [CASE...]: needs root, and takes half an hour for all cases."""

from functools import partial

from bench.inside.trial import KERNEL
from bench.statements.cases import CASES
from bench.statements.costs import try_events, try_lookups
from bench.statements.inheritance import CROWDS, try_inheritance, try_sight
from bench.statements.trial import ALONE, try_case
from bench.statements.waves import WAVES, try_waves
from bench.trials import Trial, run

TRIALS = {name: Trial(case.about, partial(try_case, case)) for name, case in CASES.items()}
TRIALS |= {
    name: Trial(each.about, partial(try_waves, each), f"{KERNEL},rules,hdrl", seconds=20)
    for name, each in WAVES.items()
}
TRIALS |= {
    "inheritance": Trial("until a slow lock holder inherits", partial(try_inheritance, None)),
    **{
        f"inheritance-{name}": Trial(f"the same among 500 {name}", partial(try_inheritance, name))
        for name in CROWDS
    },
    "sight": Trial("500 connections that all want a CPU", try_sight),
    "events": Trial("200 slow statements a second, on a full node", try_events),
    "lookups": Trial("point lookups, with the sensor and without", try_lookups),
}

run("statements", TRIALS, f"{ALONE},{KERNEL},hdrl")
