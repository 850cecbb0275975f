"""What is suggested can be pasted into the policy, and is then suggested no more."""

import yaml

from dbsched_api.policy import SchedulingPolicy
from dbsched_cli.installation import left_behind
from dbsched_cli.suggestions import Seen, suggest
from testbed.harness import policy_entry
from tests.incidents.periods import neighbour, period, work

ORDERS = policy_entry("orders", "postgresql", "oltp")
LABELS = {
    "team/etl-1": {"app": "orders", "pod-template-hash": "abc"},
    "team/etl-2": {"app": "orders", "pod-template-hash": "abc"},
    "team/once": {"batch.kubernetes.io/job-name": "once-17", "controller-uid": "x"},
    "team/bare": {},
    "team/small": {"app": "small"},
    "kube-system/dns": {"app": "dns"},
}


def policy(*entries, spec=(), **status):
    metadata = {"name": "shop", "creationTimestamp": "2027-01-01T00:00:00Z", "generation": 1}
    fields = {
        "metadata": metadata | {"uid": "u"},
        "spec": {"databases": entries, **dict(spec)},
        "status": status,
    }
    kind = {"apiVersion": "dbsched.io/v1alpha1", "kind": "SchedulingPolicy"}
    return SchedulingPolicy.model_validate(kind | fields)


def suggested(periods, *entries, **status):
    def find_pod(name):
        if name in LABELS:
            main = {"name": "main", "image": "worker"}
            return {"metadata": {"labels": LABELS[name]}, "spec": {"containers": [main]}}
        return None

    (seen := Seen()).add(periods)
    return suggest([policy(*entries, **status)], seen, find_pod, "dbsched")


def test_each_busy_workload_gets_one_entry_that_its_next_pod_will_match():
    cores = dict.fromkeys((*LABELS, "team/gone"), 1.0) | {"team/small": 0.15}
    periods = [period(0, 10, "runQueue", neighbours=[neighbour(*each) for each in cores.items()])]
    etl, job, bare, others = suggested(periods, ORDERS)
    assert "Give it a label" in bare.why
    added = yaml.safe_load(f"{etl.lines}\n{job.lines}")
    assert [each["name"] for each in added] == ["orders-2", "once"]
    assert added[0]["podSelector"] == {"matchLabels": {"app": "orders"}}
    assert suggested(periods, ORDERS, *added)[0] == bare

    assert "team/etl-1" in others.why
    assert "kube-system" not in others.why
    again = suggested(periods, ORDERS, spec=yaml.safe_load(others.lines))
    assert again == [etl, job, bare]


def test_a_neighbour_on_a_node_with_room_is_left_alone():
    roomy = period(0, 600, busy_cores=1.5, neighbours=[neighbour("team/etl-1", 1.0)])
    assert suggested([roomy], ORDERS) == []


def test_an_slo_comes_from_calm_times_and_keeps_the_entrys_others():
    unset = work() | {"slo_s": None, "p99_s": 0.007}
    periods = [period(n, 200, classes={"oltp": unset}) for n in (0, 200)]
    periods += [period(400, 900, "lock", classes={"oltp": unset | {"p99_s": 9, "operations": 1e6}})]
    entry = ORDERS | {"slo": {"olap": {"p99": "5s"}}}
    assert suggested(periods[1:], entry) == []
    (found,) = suggested(periods, entry)
    assert yaml.safe_load(found.lines) == {"slo": {"olap": {"p99": "5s"}, "oltp": {"p99": "20ms"}}}
    assert suggested(periods, entry | yaml.safe_load(found.lines)) == []


def test_only_the_rule_that_matched_nothing_is_quoted():
    rules = [{"class": "olap", "user": f"user{n}"} for n in range(12)]
    warning = {"reason": "RuleUnmatched", "database": "orders", "message": "rules[11] (user) has"}
    (found,) = suggested([], ORDERS | {"rules": rules}, warnings=[warning])
    assert yaml.safe_load(found.lines) == rules[11:]


def test_a_policy_that_an_uninstall_left_is_not_healthy():
    status = left_behind(policy(ORDERS, phase="Healthy", stableRevision="abc")).status
    assert (status.phase, status.stable_revision) == ("Disabled", None)
