"""Statements of known shapes, through the agent's trace and back into a scenario."""

import gzip

import numpy as np
import pytest

from dbsched_agent.engines.report import SlowRun
from dbsched_api.trace import read_trace
from dbsched_training.twin.arrivals import draw_operations
from dbsched_training.twin.families import Family
from dbsched_training.twin.fitting import fit
from tests.agent.harness import revision
from tests.agent.test_reports import served
from tests.control.builders import OLAP

WAVES = {"shapes": 30, "shape_spread": 1.0, "spread": 0.3, "batch": 12, "workers": 2}
TRICKLE = {"shapes": 8, "shape_spread": 0.0, "spread": 0.7, "batch": 1, "workers": 0}


async def record(harness, truth):
    """Each ends some seconds after it began, and so out of order. Gives their CPU times too."""
    workload = {"like": "dashboards", "load": 0.6, "cpu_s": 0.25} | truth
    node = {"cores": 2, "pods": [{"like": "application", "workloads": [workload]}]}
    runs = draw_operations(Family("truth", node).draw(0))[0][:-1]
    ended_s = (runs["arrival_s"] + 4 * runs["cpu_s"]).astype(int)
    harness.schedule(revision(mode="Shadow"))
    for second in range(122):
        harness.orders.slow_runs = [
            SlowRun(OLAP.rank, f"secret{shape}", began_s, cpu_s, truth["workers"], True, False)
            for began_s, cpu_s, *_, shape in runs[ended_s == second].tolist()
        ]
        harness.report_task.usage = sum(each.cpu_s for each in harness.orders.slow_runs)
        await harness.run(1)
    return await served(harness, "/trace"), runs["cpu_s"]


@pytest.mark.parametrize("truth", [WAVES, TRICKLE], ids=["waves", "trickle"])
async def test_a_recorded_workload_is_fitted_near_its_truth(harness, truth):
    trace, cpu_s = await record(harness, truth)
    assert b"secret" not in gzip.decompress(trace)
    scenario = fit(read_trace(trace))[0].draw(0)
    brief, reports = next(pod for pod in scenario.pods if pod.pools).workloads
    assert brief.pool == reports.pool
    assert (reports.shapes, reports.workers) == (truth["shapes"], truth["workers"])
    assert reports.batch == pytest.approx(truth["batch"], rel=0.2)
    assert reports.spread == pytest.approx(truth["spread"], rel=0.15)
    assert reports.shape_spread == pytest.approx(truth["shape_spread"], abs=0.25)
    assert reports.cpu_s == pytest.approx(np.mean(cpu_s), rel=0.25)


async def test_runs_count_once_though_the_sensor_misses_a_tick(harness):
    harness.schedule(revision())
    await harness.run(1)
    harness.orders.slow_runs = [SlowRun(OLAP.rank, "a", 0.0, 0.5, 0, True, False)]
    await harness.run(10)
    frame = read_trace(await served(harness, "/trace"))[0]
    assert (frame.version, frame.pods[0].classes[OLAP].statements.runs) == (2, 1)
