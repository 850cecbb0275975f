"""Scenario files and the load that they describe. Nothing here is compiled."""

import re
from itertools import combinations

import numpy as np
import pytest

from dbsched_training.twin.arrivals import draw_operations
from dbsched_training.twin.families import demo, families, read_family
from tests.twin.builders import node, pod, work

SPLITS = ("training", "validation", "test")
GOOD = """\
cores: 2|4
pods:
  - like: postgresql
    copies: 2..3
    workloads:
      - {like: transactions, load: 0.1..0.2}  # café
"""


def family_of(tmp_path, text, encoding="utf-8"):
    path = tmp_path / "shop.yaml"
    path.write_bytes(text.encode(encoding))
    return read_family(path)


@pytest.mark.parametrize("split", SPLITS)
def test_every_shipped_family_draws(split):
    drawn = [family.draw(seed) for family in families(split) for seed in range(3)]
    assert len({scenario.seed for scenario in drawn}) == len(drawn) >= 30
    assert all(2 <= scenario.cores <= 64 for scenario in drawn)


def test_the_demos_acts_draw():
    assert [len(demo(act).pods) for act in ("pool", "neighbours", "lock")] == [1, 4, 1]


def test_the_splits_share_no_family_and_no_random_numbers():
    for one, other in combinations(map(families, SPLITS), 2):
        assert not [a.name for a in one for b in other if a.template["pods"] == b.template["pods"]]
        assert not {a.draw(0).seed for a in one} & {b.draw(0).seed for b in other}


def test_a_seed_settles_ranges_choices_and_copies(tmp_path):
    family = family_of(tmp_path, GOOD)
    drawn = [family.draw(seed) for seed in range(20)]
    assert family.draw(3) == drawn[3]
    assert {each.cores for each in drawn} == {2, 4}
    assert {len(each.pods) for each in drawn} == {2, 3}
    loads = [member.workloads[0].load for each in drawn for member in each.pods]
    assert len(set(loads)) == len(loads)
    assert all(0.1 <= load <= 0.2 for load in loads)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_is_the_same_family(tmp_path, encoding):
    saved = family_of(tmp_path, GOOD.replace("\n", "\r\n"), encoding)
    assert saved.draw(0) == family_of(tmp_path, GOOD).draw(0)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (GOOD, "", "must hold a mapping"),
        ("pods:", "pods: [", "is not YAML"),
        ("2|4", "65", "shop: cores: Input should be less than or equal to 64"),
        ("cores", "version: 2\ncores", "version: Input should be 1"),
        ("cores", "duration_s: 3\ncores", "warm_up_s must be less than duration_s"),
        ("postgresql", "oracle", "like: 'oracle' is none of"),
        ("2..3", "3..2", "the range 3..2 runs backwards"),
        ("2..3", "100000", "copies: 100000 is not a whole number up to"),
        ("copies: 2..3", "managed: false", "no pod is managed"),
        ("copies: 2..3", "idle_sessions: 50000", "processes are more than the twin's 20,000"),
        ("copies: 2..3", "slo_s: {oltp: 0}", "pods.0.slo_s.oltp: Input should be greater than 0"),
        ("0.1..0.2", "0.1, pool: app", "pods.0: a workload's pool 'app' is not among its pod's"),
        ("copies: 2..3", "pools: {app: 2}", "no workload names the pool 'app'"),
        ("copies: 2..3", "pools: {app: 0}", "pods.0.pools.app: Input should be greater than 0"),
        ("0.1..0.2", "0.1, copies: 2, shapes: 2000", "4,000 shapes are more than the 2,048"),
        ("0.1..0.2", ".nan", "pods.0.workloads.0.load"),
        ("0.1..0.2", "0.1, lode: 1", "pods.0.workloads.0.lode: Extra inputs"),
        ("0.1..0.2", "0.1, pattern: {levels: [-1]}", "pattern.levels.0"),
        ("0.1..0.2", "0.1, pattern: &loop {kind: *loop}", "contains itself"),
        ("0.1..0.2", "900, cpu_s: 0.0001", "more than the twin's 20,000,000 operations"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, old, new, cause):
    with pytest.raises(ValueError, match=re.escape(cause)):
        draw_operations(family_of(tmp_path, GOOD.replace(old, new)).draw(0))


@pytest.mark.parametrize(
    ("pattern", "quarters"),
    [
        ({"kind": "steady"}, [1, 1, 1, 1]),
        ({"kind": "shift", "duty": 0.25, "phase": 0.5}, [1, 1, 3, 1]),
        ({"kind": "shift", "duty": 0.25, "scales": "cost"}, [3, 1, 1, 1]),
        ({"kind": "daily", "phase": 0.5}, 2 + np.array([-1, 1, 1, -1]) * 2 / np.pi),
        ({"kind": "recorded", "levels": [0, 2]}, [0, 0, 2, 2]),
        ({"kind": "bursty", "duty": 0.25, "period_s": 0.2}, [1.5] * 4),
    ],
)
def test_the_cpu_that_arrives_follows_the_pattern(pattern, quarters):
    load = work(load=0.2, spread=0.5, pattern={"peak": 3, "period_s": 400} | pattern)
    [table] = draw_operations(node(pod("db", load), duration_s=400))
    arrived_s, _ = np.histogram(table["arrival_s"][:-1], 4, (0, 400), weights=table["cpu_s"][:-1])
    assert arrived_s / (0.2 * 100) == pytest.approx(quarters, rel=0.08)


def test_runs_vary_around_the_size_of_their_shape_and_the_load_stays_as_asked():
    load = work(load=0.2, spread=0.2, shapes=200, shape_spread=1)
    [table] = draw_operations(node(pod("db", load), duration_s=400))
    logs = [np.log(table["cpu_s"][table["shape"] == shape]) for shape in range(200)]
    assert np.mean([each.std() for each in logs]) == pytest.approx(0.2, rel=0.05)
    assert np.std([each.mean() for each in logs]) == pytest.approx(1, rel=0.15)
    assert table["cpu_s"].sum() == pytest.approx(0.2 * 400, rel=0.03)
