"""What an agent of the first release can be given while the DaemonSet rolls.

It restores its node if its NodeSchedule has a field that it does not know.
"""

from dbsched_api.revision import Entry, Resolved
from dbsched_operator.fleet import Node

VERSION = "0.1.0"


def runs_on(node: Node) -> bool:
    """By its last report, however old: a silent agent may still be watching its schedule."""
    return node.last_report is not None and node.last_report.version == VERSION


def can_read(entry: Entry) -> bool:
    return _readable(entry) == entry and not entry.takes_other_pods


def readable(policy: Resolved) -> Resolved:
    known = (_readable(entry) for entry in policy.databases if not entry.takes_other_pods)
    return policy.model_copy(update={"databases": tuple(known)})


def _readable(entry: Entry) -> Entry:
    known = {
        "rules": tuple(rule for rule in entry.rules if not rule.needs_sensor),
        "latency": tuple(h for h in entry.latency if h.unit in ("seconds", "milliseconds")),
        "request_per_thread": False,
    }
    return entry.without_new_defaults().model_copy(update=known)
