"""What a node is given when its teams ask for more than a NodeSchedule holds."""

from datetime import UTC, datetime

import pytest

from dbsched_api.database import Mode
from dbsched_api.schedule_status import ScheduleStatus
from dbsched_operator.fleet import Node, NodeTeams, Part
from dbsched_operator.teams.parts import MAX_BYTES, Composer, Parts


def part(kind, share):
    return Part.of({"kind": kind})._replace(size=int(share * MAX_BYTES))


def composed(shares, held=None):
    """`shares` has what each stub and each whole entry takes of the room, or None for no plan."""
    namespaces = tuple({name.partition("/")[0] for name in shares})
    report = ScheduleStatus(
        heartbeat=datetime.now(UTC), observed_generation=1, namespaces=namespaces
    )
    node = Node("a", last_report=report, teams=held and NodeTeams(Mode.ENFORCE, held))

    offers = {namespace: {} for namespace in namespaces}
    for name, own in shares.items():
        parts = own and Parts(part("stub", own[0]), {"a": part("whole", own[1])})
        offers[name.partition("/")[0]][name] = parts
    parts = Composer().compose([node], Mode.ENFORCE, offers)["a"].parts
    assert sum(each.size for each in parts.values()) <= MAX_BYTES
    return {name: each.spec["kind"] for name, each in parts.items()}


@pytest.mark.parametrize(
    ("stub", "whole", "given"),
    [
        (0.01, 0.4, {"hog/a": "whole", "hog/b": "whole"}),
        (0.01, 0.5, {"hog/a": "stub", "hog/b": "stub"}),
        (0.6, 0.7, {}),
    ],
)
def test_the_largest_namespace_gives_way_and_a_modest_one_loses_nothing(stub, whole, given):
    shares = {"hog/a": (stub, whole), "hog/b": (stub, whole), "modest/a": (0.01, 0.1)}
    assert composed(shares) == given | {"modest/a": "whole"}


def test_no_more_namespaces_give_way_than_must():
    shares = {f"team{n}/a": (0.01, 0.3 + n / 100) for n in range(5)}
    assert list(composed(shares).values()) == ["whole"] * 3 + ["stub"] * 2


def test_a_database_that_has_no_plan_yet_keeps_what_the_node_has():
    held = {"red/a": part("held", 0.1), "red/deleted": part("held", 0.1)}
    assert composed({"red/a": None, "red/new": None}, held) == {"red/a": "held"}
