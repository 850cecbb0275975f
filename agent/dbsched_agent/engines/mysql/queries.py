"""Everything that the agent asks of MySQL or MariaDB. Only numbers are ever put into a query."""

from collections.abc import Collection
from typing import NamedTuple

from dbsched_agent.linux.bpf.requests import HEAD_BYTES

APPLICATION = "dbsched"
TAIL_CHARACTERS = 1024
SHOWN_BYTES = 1000
"""performance_schema may have cut a statement that is longer than this."""
MAX_PAIRS = 4096

_STATEMENTS = ("Query", "Execute", "Fetch")
_CLIENT_COMMANDS = (*_STATEMENTS, "Sleep", "Prepare", "Close stmt", "Reset stmt", "Ping", "Init DB")


class Row(NamedTuple):
    """One session."""

    id: int
    tid: int
    """In the server's PID namespace."""
    user: str | None
    database: str | None
    command: str | None
    state: str | None
    age_s: float
    """Of its statement. In MySQL, for a session that is idle, how long the last one took."""
    idle_s: int
    head: bytes | None
    tail: bytes | None
    digest: str | None
    application: str | None

    @property
    def is_client(self) -> bool:
        """Not replication, a clone, an event or a thread of the server's own."""
        return self.command in _CLIENT_COMMANDS and self.user != "system user"

    @property
    def runs_statement(self) -> bool:
        return self.command in _STATEMENTS and self.is_client

    @property
    def paused(self) -> bool:
        """It waits because its client wants it to, which no scheduler could shorten."""
        return self.state in ("User sleep", "User lock")

    @property
    def waits_for_metadata(self) -> bool:
        state = self.state or ""
        return state.startswith("Waiting for") and state.endswith((" lock", "table flush"))

    @property
    def may_wait_for_row(self) -> bool:
        """If it is asleep. No state says so, but some say that it is something else."""
        state, verb = (self.state or "").lower(), (self.head or b"")[:6].lower()
        commits = "commit" in state or "semi-sync" in state or verb == b"commit"
        return self.runs_statement and not (commits or self.paused or self.waits_for_metadata)


class Flavor(NamedTuple):
    """What differs between the two servers."""

    name: str
    oldest: tuple[int, int]
    timeout: str
    grants: tuple[str, ...]
    probes: tuple[str, ...]
    """Each fails without one of the grants."""
    sessions: str
    columns: tuple[str, str, str, str]
    """Those of `sessions` for the id, the thread, the command and its whole seconds."""
    application: str
    row_locks: str
    metadata_locks: str | None
    """Like `row_locks`, it gives the ids of waiters and of those that they wait for."""

    def ask_for(
        self, tids: Collection[int], ids: Collection[int], recent_s: int | None, named: bool
    ) -> str:
        """The sessions with these threads or ids, and all that have worked within `recent_s`.

        With `named` they come with their applications' names.
        """
        id_, tid, command, time = self.columns
        tests = [f"{id_} IN ({_numbers(ids)})"] if ids else []
        tests += [f"{tid} IN ({_numbers(tids)})"] if tids else []
        tests += [] if recent_s is None else [f"{command} <> 'Sleep' OR {time} <= {recent_s:d}"]
        application = self.application if named else "NULL"
        return self.sessions.format(application=application, where=" OR ".join(tests))


def _numbers(numbers: Collection[int]) -> str:
    return ",".join(f"{each:d}" for each in numbers)


_ENDS = (
    f"LEFT(INFO, {HEAD_BYTES}), "
    f"IF(CHAR_LENGTH(INFO) > {HEAD_BYTES}, RIGHT(INFO, {TAIL_CHARACTERS}), NULL)"
)

# A lock has the id of the thread that made it, and the lock on a row that was just inserted is made
# by the first to wait for it. So a holder is found by its transaction.
_ROW_LOCKS = f"""
SELECT DISTINCT waiter.trx_mysql_thread_id, holder.trx_mysql_thread_id, holder.trx_state
FROM {{}} AS waits
JOIN information_schema.INNODB_TRX AS waiter ON waiter.trx_id = waits.{{}}
JOIN information_schema.INNODB_TRX AS holder ON holder.trx_id = waits.{{}}
ORDER BY holder.trx_state = 'LOCK WAIT' LIMIT {MAX_PAIRS}
"""
_SEES_SESSIONS = "SELECT 1 FROM information_schema.INNODB_CMP LIMIT 1"

MYSQL = Flavor(
    name="MySQL",
    oldest=(8, 0),
    timeout="max_execution_time = 2000",
    grants=("PROCESS, REPLICATION CLIENT ON *.*", "SELECT ON performance_schema.*"),
    probes=(_SEES_SESSIONS, "SELECT 1 FROM performance_schema.data_lock_waits LIMIT 0"),
    sessions="""
SELECT PROCESSLIST_ID, THREAD_OS_ID, PROCESSLIST_USER, PROCESSLIST_DB,
       IF(NAME = 'thread/sql/one_connection', PROCESSLIST_COMMAND, NULL), PROCESSLIST_STATE,
       COALESCE(TIMER_WAIT / 1e12, PROCESSLIST_TIME, 0e0), PROCESSLIST_TIME,
       IF(PROCESSLIST_COMMAND = 'Sleep', NULL, COALESCE(SQL_TEXT, PROCESSLIST_INFO)), NULL,
       DIGEST, {application}
FROM performance_schema.threads AS thread
LEFT JOIN performance_schema.events_statements_current AS statement
       ON statement.THREAD_ID = thread.THREAD_ID AND NESTING_EVENT_LEVEL = 0
WHERE PROCESSLIST_ID IS NOT NULL AND ({where})
""",
    columns=("PROCESSLIST_ID", "THREAD_OS_ID", "PROCESSLIST_COMMAND", "PROCESSLIST_TIME"),
    application="""COALESCE((
    SELECT ATTR_VALUE FROM performance_schema.session_connect_attrs AS attribute
    WHERE attribute.PROCESSLIST_ID = thread.PROCESSLIST_ID AND ATTR_NAME = 'program_name'
    LIMIT 1), '')""",
    row_locks=_ROW_LOCKS.format(
        "performance_schema.data_lock_waits",
        "REQUESTING_ENGINE_TRANSACTION_ID",
        "BLOCKING_ENGINE_TRANSACTION_ID",
    ),
    # A waiter's own lock may be compatible with theirs, and queue behind one that is not.
    metadata_locks=f"""
SELECT DISTINCT waiter.PROCESSLIST_ID, holder.PROCESSLIST_ID
FROM performance_schema.metadata_locks AS wanted
JOIN performance_schema.metadata_locks AS held
  ON held.OBJECT_TYPE = wanted.OBJECT_TYPE AND held.OBJECT_SCHEMA <=> wanted.OBJECT_SCHEMA
 AND held.OBJECT_NAME <=> wanted.OBJECT_NAME AND held.OWNER_THREAD_ID <> wanted.OWNER_THREAD_ID
JOIN performance_schema.threads AS waiter ON waiter.THREAD_ID = wanted.OWNER_THREAD_ID
JOIN performance_schema.threads AS holder ON holder.THREAD_ID = held.OWNER_THREAD_ID
WHERE wanted.LOCK_STATUS = 'PENDING' AND held.LOCK_STATUS = 'GRANTED'
  AND wanted.OBJECT_TYPE <> 'USER LEVEL LOCK'
LIMIT {MAX_PAIRS}
""",
)

MARIADB = Flavor(
    name="MariaDB",
    oldest=(10, 6),
    timeout="max_statement_time = 2",
    grants=("PROCESS, SLAVE MONITOR ON *.*",),
    probes=(_SEES_SESSIONS,),
    sessions=f"""
SELECT ID, TID, USER, DB, COMMAND, STATE, TIME_MS / 1e3, TIME, {_ENDS}, NULL, {{application}}
FROM information_schema.PROCESSLIST WHERE {{where}}
""",
    columns=("ID", "TID", "COMMAND", "TIME"),
    application="NULL",
    row_locks=_ROW_LOCKS.format(
        "information_schema.INNODB_LOCK_WAITS", "requesting_trx_id", "blocking_trx_id"
    ),
    metadata_locks=None,
)

VARIABLES = """
SHOW GLOBAL VARIABLES WHERE Variable_name IN
    ('version', 'thread_handling', 'performance_schema', 'wsrep_on', 'group_replication_group_name')
"""
UPTIME = "SHOW GLOBAL STATUS LIKE 'Uptime'"
READ_ONLY = "SELECT CAST(@@GLOBAL.read_only AS CHAR) NOT IN ('0', 'OFF')"


def prepare(flavor: Flavor) -> tuple[str, ...]:
    """With `wait_timeout` the server ends our session if the agent is frozen."""
    settings = f"{flavor.timeout}, wait_timeout = 10, lock_wait_timeout = 1, sql_mode = ''"
    return f"SET SESSION {settings}", "SET SESSION TRANSACTION READ ONLY"


def channels(flavor: Flavor, version: tuple[int, ...]) -> str:
    """A row for each server that this one replicates."""
    if flavor is MARIADB:
        return "SHOW ALL SLAVES STATUS"
    return "SHOW REPLICA STATUS" if version >= (8, 0, 22) else "SHOW SLAVE STATUS"


def whole_text(ids: Collection[int]) -> str:
    """MySQL's older list has 64 KiB of each statement, but takes a mutex of every session."""
    return f"SELECT ID, {_ENDS} FROM information_schema.PROCESSLIST WHERE ID IN ({_numbers(ids)})"
