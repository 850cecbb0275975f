import json
from statistics import fmean

import pytest
from typer.testing import CliRunner

from dbsched_cli.main import app
from dbsched_training.twin.families import families

pytestmark = pytest.mark.slow

CROWDED = """\
cores: 2
duration_s: 30
pods:
  - {like: postgresql, slo_s: {oltp: 0.03}, workloads: [{like: transactions, load: 0.3}]}
  - {like: batch, copies: 3, workloads: [{like: busy}]}
"""


def evaluate(*options):
    return CliRunner().invoke(app, ["evaluate", *map(str, options)])


@pytest.fixture
def crowded(tmp_path):
    path = tmp_path / "[crowded].yaml"
    path.write_text(CROWDED)
    return path


def test_the_score_is_the_mean_over_every_test_family():
    report = json.loads(evaluate("--model", "kernel", "--json").stdout)
    assert [f"test/{name}" for name in report["families"]] == [f.name for f in families("test")]
    rates = [each["weightedViolationRate"] for each in report["families"].values()]
    assert 0 < report["weightedViolationRate"] == pytest.approx(fmean(rates))


def test_a_seed_repeats_and_either_policy_beats_the_kernel_on_a_crowded_node(crowded):
    def rate(model, seed):
        result = evaluate("--model", model, "--seed", seed, "--scenario", crowded, "--json")
        return json.loads(result.stdout)["weightedViolationRate"]

    assert rate("kernel", 1) == rate("kernel", 1) != rate("kernel", 2)
    assert max(rate("rules", 1), rate("hdrl", 1)) < rate("kernel", 1) / 3


def test_the_table_names_a_family_after_its_file(crowded):
    assert "[crowded]" in evaluate("--model", "rules", "--scenario", crowded).stdout


def test_bad_input_ends_with_its_cause(crowded):
    for options, cause in [
        (("--model", "rule"), "--model: cannot read the bundle rule"),
        (("--model", crowded), "--model: "),
        (("--scenario", "absent.yaml"), "--scenario: cannot read absent.yaml"),
        (("--scenario", crowded, "--scenario", crowded), "names must differ"),
    ]:
        result = evaluate(*options)
        assert (result.exit_code, result.stdout) == (1, "")
        assert cause in result.stderr
