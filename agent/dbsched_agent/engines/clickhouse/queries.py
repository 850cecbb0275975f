"""Everything that the agent asks of ClickHouse. None of it selects query text."""

from typing import Annotated, NamedTuple

from pydantic import Field

from dbsched_control.shapes import RECENT_RUNS

SETTINGS = {
    "default_format": "JSONCompactEachRow",
    "output_format_json_quote_64bit_integers": "0",
    "max_execution_time": "2",
    "max_threads": "1",
    "log_queries": "0",
    "wait_end_of_query": "1",
}

_CPU_S = "(ProfileEvents['UserTimeMicroseconds'] + ProfileEvents['SystemTimeMicroseconds']) / 1e6"
# A shard's part of a Distributed query runs as the cluster's own user, from the client name
# "ClickHouse server". It keeps the first user and that one's user agent.
_WHO = """
if(initial_user != '', initial_user, user) AS first_user, current_database,
substring(if(http_user_agent != '', http_user_agent, client_name), 1, 256) AS application"""
_NICES = """
arrayMap(nice -> toInt32OrZero(nice),
         arrayFilter((nice, setting) -> startsWith(setting, 'os_thread'),
                     mapValues(Settings), mapKeys(Settings)))"""

Seconds = Annotated[float, Field(ge=0, lt=2**64)]


class Running(NamedTuple):
    user: str
    database: str
    application: str
    cpu_s: Seconds
    elapsed_s: Seconds
    thread_ids: list[int]
    """Every thread that has taken part, whether or not it still does."""
    nices: list[int]
    """What its settings have the server give its threads."""
    shape: int
    """Its normalized_query_hash."""
    key: int
    """Tells it from other runs. The id itself is any text that its client chose."""


RUNNING = f"""
SELECT {_WHO}, {_CPU_S}, elapsed, thread_ids, {_NICES},
       normalizedQueryHash(query), cityHash64(query_id)
FROM system.processes WHERE query_id != queryID() ORDER BY elapsed DESC LIMIT 1000
"""


class Server(NamedTuple):
    now_us: int
    uptime_s: Seconds
    lag_s: Seconds | None


SERVER = """
SELECT toUnixTimestamp64Micro(now64(6)), uptime(),
       (SELECT maxOrNull(absolute_delay) FROM system.replicas)
"""


class Setting(NamedTuple):
    nice: int


MERGE_NICE = """
SELECT toInt32OrZero(value) FROM system.server_settings
WHERE name = 'os_threads_nice_value_merge_mutate'
"""


class Finished(NamedTuple):
    """Queries that are alike in all that could class them, and in their duration."""

    user: str
    database: str
    application: str
    cpu_s: Seconds
    duration_s: Seconds
    queries: Annotated[int, Field(gt=0, lt=2**40)]
    newest_us: int
    nices: list[int]
    initial: bool
    """They are whole queries, not shards' parts."""
    waited_for_merges: bool
    shape: int
    """0 unless a rule names it."""


_LOGGED_SINCE = """
FROM system.query_log
WHERE event_date >= toDate(since) AND event_time >= toDateTime(since)
  AND event_time_microseconds > since"""

# No group straddles a rule's CPU time or an SLO, so any of its members speaks for all.
FINISHED = f"""
WITH {_CPU_S} AS cpu_s, query_duration_ms / 1e3 AS duration_s,
     fromUnixTimestamp64Micro({{since_us:Int64}}) AS since
SELECT {_WHO}, min(cpu_s), max(duration_s), count(),
       toUnixTimestamp64Micro(max(event_time_microseconds)), groupUniqArrayArray({_NICES}),
       is_initial_query != 0,
       max(ProfileEvents['DelayedInserts'] + ProfileEvents['RejectedInserts']) > 0,
       if(has({{shapes:Array(UInt64)}}, normalized_query_hash), normalized_query_hash, 0) AS named
{_LOGGED_SINCE} AND type IN ('QueryFinish', 'ExceptionWhileProcessing')
GROUP BY first_user, current_database, application, is_initial_query, named,
         floor(8 * log2(query_duration_ms + 1)),
         arrayCount(limit_s -> cpu_s > limit_s, {{cpu_limits_s:Array(Float64)}}),
         arrayCount(slo_s -> duration_s > slo_s, {{slos_s:Array(Float64)}})
ORDER BY count() DESC LIMIT 5000
"""


class Runs(NamedTuple):
    shape: int
    cpu_s: Annotated[list[Seconds], Field(max_length=RECENT_RUNS)]


# A query that failed or was killed says little about how long its like take.
RUNS = f"""
WITH {_CPU_S} AS cpu_s, fromUnixTimestamp64Micro({{since_us:Int64}}) AS since
SELECT normalized_query_hash, groupArray({RECENT_RUNS})(cpu_s)
{_LOGGED_SINCE} AND type = 'QueryFinish'
  AND event_time_microseconds <= fromUnixTimestamp64Micro({{until_us:Int64}})
GROUP BY normalized_query_hash ORDER BY max(cpu_s) DESC LIMIT 256
"""
