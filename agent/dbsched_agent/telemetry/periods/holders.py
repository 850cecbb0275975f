"""The heads of a snapshot's lock chains."""

from collections import defaultdict
from collections.abc import Iterator

from dbsched_control.snapshot import Snapshot


def heads(snapshot: Snapshot) -> Iterator[tuple[int, set[int]]]:
    """The row of each task that blocks others and waits for none, with all who are behind it."""
    waiters = defaultdict(list)
    for waiter, holder in snapshot.blocks.tolist():
        waiters[holder].append(waiter)
    for head in waiters.keys() - set(snapshot.blocks[:, 0].tolist()):
        behind, pending = set[int](), [head]
        while pending:
            found = set(waiters.get(pending.pop(), ())) - behind
            behind |= found
            pending += found
        yield head, behind
