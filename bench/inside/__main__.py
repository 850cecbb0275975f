"""python -m bench.inside [CASE...]: needs root, and takes about twenty minutes for all cases."""

from functools import partial

from bench.inside.cases import CASES
from bench.inside.delays import try_lending, try_shutdown
from bench.inside.trial import KERNEL, try_case
from bench.trials import Trial, run

TRIALS = {name: Trial(case.about, partial(try_case, case)) for name, case in CASES.items()}
TRIALS["lending"] = Trial("until a demoted session inherits a priority", try_lending)
TRIALS["shutdown"] = Trial("until a smart shutdown ends", try_shutdown)

run("inside", TRIALS, f"{KERNEL},hdrl")
