import json
import re
import textwrap

import pytest
import yaml

from dbsched_api.policy import SchedulingPolicy
from dbsched_cli.starter import draft
from dbsched_cli.starter.survey import survey
from tests.cli.pods import OTHERS, SERVERS, pod

PODS = [*OTHERS, *(each for pods in SERVERS.values() for each in pods)]


def entries(pods):
    policy = SchedulingPolicy.model_validate(draft.policy_for("databases", survey(pods)[0]))
    return {entry.name: entry for entry in policy.spec.databases}


def test_each_entry_selects_its_own_servers_and_no_pooler_job_or_coordinator():
    selected = {
        name: [each for each in PODS if entry.selects("shop", each["metadata"]["labels"])]
        for name, entry in entries(PODS).items()
    }
    assert selected == SERVERS


def test_engines_classes_and_ports_follow_the_product():
    found = {
        name: (entry.engine, entry.work_class, entry.connection and entry.connection.port)
        for name, entry in entries(PODS).items()
    }
    assert found["orders"] == found["acid"] == found["ha"] == ("postgresql", "oltp", 5432)
    assert found["events"] == found["logs"] == ("clickhouse", "olap", 8123)
    assert found["search"] == ("milvus", "vector", 9091)
    assert found["search-indexing"] == ("milvus", "background", None)


def test_a_narrowed_selector_outlives_a_failover_and_a_new_pooler():
    plain = entries(PODS)["plain"]
    assert plain.selects("shop", {"app": "plain", "role": "replica"})
    assert not plain.selects("shop", {"app": "plain", "pod-template-hash": "another"})


def test_a_server_that_no_label_tells_from_its_pooler_is_left_out():
    pods = [pod("db", {"app": "db"}, "postgres"), pod("pool", {"app": "db"}, "pgbouncer")]
    databases, inseparable = survey(pods)
    assert (databases, [each.instance for each in inseparable]) == ([], ["db"])


def test_databases_of_one_name_get_names_of_their_own():
    pods = [pod("db", {"app": "My_DB"}, "postgres", namespace) for namespace in ("a", "b")]
    assert list(entries(pods)) == ["my-db", "b-my-db"]


@pytest.mark.slow
def test_the_output_is_valid_and_means_the_same_to_kubectl(site, tmp_path):
    awkward = ("n", "No", "1e3", "0o14", "007", "null", "1.10", "")
    for each in PODS + [pod(f"odd-{n}", {"app": v}, "postgres") for n, v in enumerate(awkward)]:
        site.add_pod(each)
    result = site.dbsched("init", "--installed-in", "dbsched")
    assert f"Found {len(SERVERS) + len(awkward)} databases" in result.stderr
    (file := tmp_path / "policy.yaml").write_text(result.stdout)
    site.dbsched("validate", file)

    applied = json.loads(site.plane.kubectl("apply", "-f", file, "--dry-run=server", "-o=json"))
    meant = SchedulingPolicy.model_validate(site.json("init"))
    assert SchedulingPolicy.model_validate(applied).spec == meant.spec
    assert meant.spec.mode == "Shadow"

    blocks = re.findall(r"^#   apiVersion: networking.*\n(?:#   .*\n)+", result.stdout, re.M)
    manifests = [textwrap.dedent(block.replace("#", "")) for block in blocks]
    assert len(manifests) == sum(bool(each.connection) for each in meant.spec.databases)
    site.plane.kubectl("apply", "-f=-", "--dry-run=server", stdin="---\n".join(manifests))
    assert "inRoles: [pg_monitor]" in result.stdout
    assert "GRANT SELECT ON system.processes" in result.stdout


@pytest.mark.slow
def test_it_works_before_dbsched_is_installed_and_says_when_it_finds_nothing(bare):
    assert "found no database in any namespace" in bare.dbsched("init", exits=1).stderr
    bare.add_pod(SERVERS["acid"][0])
    assert "found no database in default" in bare.dbsched("init", "-n", "default", exits=1).stderr
    result = bare.dbsched("init", "-n", "shop", "--name", "shop")
    assert "assume the namespace dbsched" in result.stderr
    assert yaml.safe_load(result.stdout)["metadata"] == {"name": "shop"}
    assert "--name" in bare.dbsched("init", "--name", "a: b", exits=2).stderr
