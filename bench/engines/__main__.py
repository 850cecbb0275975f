"""python -m bench.engines [CASE...]: needs root, and takes a few minutes a case."""

from functools import partial

from bench.engines.clickhouse import try_waves
from bench.engines.milvus import SEARCHES, try_searches
from bench.inside.trial import KERNEL
from bench.statements.trial import ALONE
from bench.trials import Trial, run

TRIALS = {
    name: Trial(each.about, partial(try_searches, each), seconds=4)
    for name, each in SEARCHES.items()
}
TRIALS["clickhouse"] = Trial("waves of twelve unlike queries", try_waves, f"{KERNEL},hdrl")

run("engines", TRIALS, f"{ALONE},{KERNEL},hdrl")
