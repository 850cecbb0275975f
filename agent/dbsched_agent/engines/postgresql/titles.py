"""What a backend's process title says: `postgres: [cluster: ]user database host activity`."""

import re
from typing import Literal, NamedTuple

PROGRAM = "postgres: "
_PREFIX = PROGRAM + r"(?:.{1,63}?: )??"
_CLIENT = re.compile(_PREFIX + r"(?!walsender )(\S+) (\S+) (?:\[local\]|(\S+)\(\d+\)) ?(.*)")
_WORKER = re.compile(_PREFIX + r"parallel worker for PID (\d+)")
_AUTOVACUUM = re.compile(_PREFIX + "autovacuum worker")
_HELD_UP_REPLAY = re.compile(_PREFIX + r"startup +recovering \w+ waiting")
_FOLLOWER = re.compile(_PREFIX + "(walreceiver|logical replication (apply )?worker)")


class Title(NamedTuple):
    kind: Literal["client", "worker", "autovacuum", "follower", "held-up replay"]
    """A follower applies what another server sends it."""
    user: str = ""
    database: str = ""
    activity: str = ""
    """A command tag or `idle`, perhaps followed by `waiting`. Empty if titles are frozen."""
    leader: int = 0
    address: str = ""
    """The client's. Empty for a Unix socket."""


def parse_title(title: str) -> Title | None:
    """None for every other process, and for names with spaces, which cannot be told apart."""
    if match := _CLIENT.fullmatch(title):
        return Title("client", match[1], match[2], match[4], address=match[3] or "")
    if match := _WORKER.match(title):
        return Title("worker", leader=int(match[1]))
    if _AUTOVACUUM.match(title):
        return Title("autovacuum")
    if _HELD_UP_REPLAY.match(title):
        return Title("held-up replay")
    return Title("follower") if _FOLLOWER.match(title) else None
