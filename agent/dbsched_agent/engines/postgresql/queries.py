"""Everything that the agent asks of PostgreSQL. Query text is classified there, and never sent."""

from enum import IntEnum
from typing import NamedTuple


class Statement(IntEnum):
    """What a session's present or last statement is."""

    OTHER = 0
    QUERY = 1
    COMMIT = 2
    WRITE = 3
    SEARCH = 4
    MAINTENANCE = 5
    WRAPAROUND = 6


class Row(NamedTuple):
    """One backend, as `CHANGED` and `BUSY` give it. Times are Unix times."""

    pid: int
    leader: int | None
    backend_type: str
    started_at: float
    user: str | None
    database: str | None
    application: str
    address: str
    state: str | None
    wait_type: str | None
    wait_event: str | None
    has_xid: bool
    transaction_at: float | None
    statement_at: float | None
    state_at: float | None
    statement: int
    local_superuser: bool = False
    """It logged in as a superuser, from within the pod."""


APPLICATION = "dbsched"
SESSION_LOCK = "session advisory"
"""Our name for the wait event of an advisory lock that outlasts its transaction."""

SETTINGS = {
    "application_name": APPLICATION,
    "default_transaction_read_only": "on",
    "default_transaction_isolation": "read committed",
    "search_path": "pg_catalog",
    "statement_timeout": "2s",
    "standard_conforming_strings": "on",
    "jit": "off",
}

# The timeout lets a smart shutdown finish even if the agent is frozen.
#
# Each look at the backends allocates about 2 kB for every one there could be. glibc gives that
# back to the kernel at once, and faulting it in again is over half the cost of the next look.
# Freeing one block of that size raises glibc's threshold for doing so, in this backend alone.
PREPARE = """
SELECT set_config('idle_session_timeout', '10s', false),
       set_config('plan_cache_mode', 'force_generic_plan', false),
       octet_length(repeat(repeat(' ', 2048),
                           least(current_setting('max_connections')::int + 100, 8000)))
"""

_LEADING_COMMENTS = r"^(?:[\s(]|--[^\n]*\n|/\*(?:[^*]|\*+[^*/])*\*+/)+"

# A statement is in its own database's encoding, which need not be ours, so it is made ASCII first.
_SESSIONS = f"""
SELECT pid, leader_pid, backend_type, date_part('epoch', backend_start),
       pg_get_userbyid(usesysid), (SELECT datname FROM pg_database WHERE oid = datid),
       coalesce(application_name, ''), coalesce(host(client_addr), ''),
       state, wait_event_type,
       CASE WHEN wait_event = 'advisory' AND sql ~* 'pg_advisory_lock'
            THEN '{SESSION_LOCK}' ELSE wait_event END,
       backend_xid IS NOT NULL,
       date_part('epoch', xact_start), date_part('epoch', query_start),
       date_part('epoch', state_change),
       CASE WHEN backend_type = 'autovacuum worker' THEN CASE
           WHEN sql LIKE 'autovacuum:%' AND sql NOT LIKE '%(to prevent wraparound)'
            AND octet_length(query) + 4
              < pg_size_bytes(current_setting('track_activity_query_size'))
           THEN {Statement.MAINTENANCE} ELSE {Statement.WRAPAROUND} END
       ELSE coalesce(CASE
           WHEN verb IN ('SELE', 'WITH', 'EXEC', 'FETC') OR verb ^@ '/*' OR verb ^@ '--' THEN CASE
               WHEN strpos(sql, '>') > 0 AND sql LIKE '%<_>%' AND sql ~ '<[-=#+~%]>'
               THEN {Statement.SEARCH} ELSE {Statement.QUERY} END
           WHEN verb IN ('INSE', 'UPDA', 'DELE', 'MERG') THEN {Statement.WRITE}
           WHEN verb = 'COMM' OR verb ^@ 'END' THEN {Statement.COMMIT}
           WHEN verb IN ('VACU', 'ANAL', 'REIN', 'CLUS')
             OR verb = 'CREA' AND sql ~* '^\\s*create\\s+(unique\\s+)?index\\M'
           THEN {Statement.MAINTENANCE} END, {Statement.OTHER}) END,
       coalesce(CASE
           WHEN client_port = -1 OR client_addr IN (inet_server_addr(), '127.0.0.1', '::1')
           THEN (SELECT rolsuper FROM pg_roles WHERE oid = usesysid) END, false)
FROM (
    SELECT *, upper(substr(ltrim(sql, E' \\t\\r\\n('), 1, 4) COLLATE "C") AS verb
    FROM (
        SELECT *, CASE WHEN left(ltrim(ascii, E' \\t\\r\\n('), 2) IN ('/*', '--')
                       THEN regexp_replace(ascii, '{_LEADING_COMMENTS}', '') ELSE ascii END AS sql
        FROM (
            SELECT backend.*, encode(replace(query, '\\', '')::bytea, 'escape') AS ascii
            FROM {{}} OFFSET 0
        ) AS chosen
        OFFSET 0
    ) AS bare
    OFFSET 0
) AS backends
"""

# The backends that are in a transaction, those in $1, and those that have changed since $2.
CHANGED = _SESSIONS.format("""
pg_stat_get_activity(NULL) AS backend
WHERE xact_start IS NOT NULL OR wait_event_type = 'Lock' OR pid = ANY ($1::int[])
   OR greatest(state_change, backend_start) >= (SELECT to_timestamp($2))
""")

# The first two kinds alone. No row is built for the rest, which is cheaper while most are idle.
BUSY = _SESSIONS.format("""
pg_stat_get_backend_idset() AS id, pg_stat_get_activity(pg_stat_get_backend_pid(id)) AS backend
WHERE pg_stat_get_backend_xact_start(id) IS NOT NULL OR pg_stat_get_backend_pid(id) = ANY ($1)
""")

# pg_blocking_pids has no answer for the startup process, $2, whose locks are all exclusive.
BLOCKERS = """
SELECT waiter, CASE WHEN waiter = $2 THEN ARRAY(
           SELECT unnest(array_agg(pid) FILTER (WHERE granted AND pid IS NOT NULL))
           FROM pg_locks WHERE locktype = 'relation' GROUP BY database, relation
           HAVING bool_or(pid = waiter AND NOT granted))
       ELSE pg_blocking_pids(waiter) END
FROM unnest($1::int[]) AS waiter
"""


class Server(NamedTuple):
    """What `SERVER` gives."""

    may_see_sessions: bool
    in_recovery: bool
    transactions: int
    lag_s: float | None


# Only a standby has a lag. pg_receivewal and pg_basebackup never report that they replayed
# anything, and a logical consumer, which is connected to a database, confirms when it pleases.
SERVER = """
SELECT pg_has_role('pg_read_all_stats', 'USAGE'), pg_is_in_recovery(),
       (SELECT sum(pg_stat_get_db_xact_commit(oid) + pg_stat_get_db_xact_rollback(oid))::bigint
        FROM pg_database),
       CASE WHEN NOT pg_is_in_recovery()
            THEN (SELECT max(coalesce(CASE WHEN replay_lsn IS NOT NULL AND backend.datid IS NULL
                                           THEN date_part('epoch', replay_lag) END, 0))
                  FROM pg_stat_get_wal_senders() AS sender,
                       pg_stat_get_activity(sender.pid) AS backend
                  WHERE sender.state = 'streaming')
            WHEN pg_last_wal_receive_lsn() <= pg_last_wal_replay_lsn()
            THEN (SELECT 0 FROM pg_stat_wal_receiver WHERE status = 'streaming')
            ELSE date_part('epoch', now() - coalesce(pg_last_xact_replay_timestamp(),
                                                     pg_postmaster_start_time())) END
"""
