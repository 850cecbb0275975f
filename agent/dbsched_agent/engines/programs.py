"""The programs beside a database that must never be made to wait."""

import re

from dbsched_agent.linux.threads import Thread

FAILOVER_AGENTS = frozenset(("patroni", "repmgrd", "pg_autoctl"))
POOLERS = frozenset(("pgbouncer", "pgpool", "pgcat", "odyssey", "proxysql"))
NEVER_DEMOTED = FAILOVER_AGENTS | POOLERS

_SCRIPT = re.compile(r"\S+ (?:-\S+ )*(?:\S*/)?([^\s.]+)")


def program_of(process: Thread) -> str:
    """Its name. A script that is given to Python, as in Patroni's own image, has Python's."""
    script = _SCRIPT.match(process.title) if process.name.startswith("python") else None
    return script[1] if script else process.name
