"""A team is told nothing by name of another namespace, and what it is told still explains."""

from dbsched_api import live
from dbsched_cli.incidents import find_incidents
from dbsched_operator.gateway import redaction
from tests.incidents.periods import neighbour, period

NOT_SET = dict.fromkeys(("mode", "revision", "candidate", "model", "stopped", "fallback"))


def pod_state(namespace):
    unknown = dict.fromkeys(("role", "hands_off", "share", "limit_cores", "limit"))
    statement = {"pid": 1, "work_class": "olap", "cpu_s": 1, "age_s": 1, "priority": "idle"}
    statement |= {"yields": True, "why": "slow", "who": {"user": f"{namespace}-user"}}
    return unknown | {
        "pod": f"{namespace}/db-0",
        "database": f"{namespace}/db",
        "engine": "postgresql",
        "work_class": "oltp",
        "tier": "Burstable",
        "enforced": True,
        "sight": "locks",
        "usage_cores": 1,
        "throttled_share": 0,
        "classes": {},
        "settings": [],
        "statements": [statement],
    }


def process(namespace, tid):
    unknown = dict.fromkeys(("pid", "reason", "usage_cores", "wait_cores", "statement_s"))
    known = {"tid": tid, "pod": f"{namespace}/db-0", "who": {"tags": {"route": f"/{namespace}"}}}
    return unknown | known | {"work_class": "oltp", "activity": "active", "priority": "normal"}


def test_a_nodes_state_keeps_one_namespaces_part():
    """The other's name begins with this one's."""
    tids = {"shop": (1, 2), "shopx": (3, 4)}
    state = live.NodeState(
        **NOT_SET,
        node="a",
        time=0,
        policy="p",
        overrides=[],
        cores=4,
        busy_cores=2,
        classes={},
        tasks=4,
        pods=list(map(pod_state, tids)),
        spared={f"{each}/off": "its annotation" for each in tids},
        within_requests=[f"{each}/web" for each in tids],
        processes=[process(each, tid) for each in tids for tid in tids[each]],
        edges=[{"kind": "lock", "source": a, "target": b} for a, b in tids.values()],
        problems=[
            {"reason": "MalformedPod", "message": "shopx/bad has no name"},
            *({"reason": "OfPod", "message": each, "pod": f"{each}/db-0"} for each in tids),
            *({"reason": "OfEntry", "message": each, "database": f"{each}/db"} for each in tids),
        ],
    )
    own = redaction.node_state(state, "shop")
    assert "shopx" not in own.model_dump_json()
    assert (own.pods, own.processes, own.edges) == (
        state.pods[:1],
        state.processes[:2],
        state.edges[:1],
    )
    assert (list(own.spared), own.within_requests) == (["shop/off"], ["shop/web"])
    assert [each.reason for each in own.problems] == ["OfPod", "OfEntry", "MalformedPod"]


def incident(*neighbours, enforced=True):
    slow = period(0, 20, "runQueue", database="shop/db", neighbours=neighbours, enforced=enforced)
    told = redaction.period(slow, "shop")
    assert "bank" not in told.model_dump_json()
    (found,) = find_incidents([told])
    return found


def test_another_namespaces_pod_is_blamed_without_its_name_and_the_cure_is_the_owners():
    pods = neighbour("bank/miner", 2.0, "bank/jobs"), neighbour("bank/etl", 1.0)
    found = incident(*pods, neighbour("shop/web", 0.5))
    assert "pods of other namespaces used 3.0 of" in found.sentence
    assert found.cure.startswith("The policy's owner")
    assert incident(*pods, enforced=False).cure.startswith("Its ScheduledDatabase was not enforced")


def test_a_neighbour_of_the_teams_own_is_named_and_the_cure_is_the_teams():
    found = incident(neighbour("shop/etl", 3.0), neighbour("bank/web", 0.2))
    assert "shop/etl" in found.sentence
    assert found.cure.startswith("Give that pod a ScheduledDatabase")
