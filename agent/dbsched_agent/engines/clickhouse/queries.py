"""Everything that the agent asks of ClickHouse. None of it selects query text."""

from typing import NamedTuple

SETTINGS = {
    "default_format": "JSONCompactEachRow",
    "output_format_json_quote_64bit_integers": "0",
    "max_execution_time": "2",
    "max_threads": "1",
    "log_queries": "0",
    "wait_end_of_query": "1",
}

_CPU_S = "(ProfileEvents['UserTimeMicroseconds'] + ProfileEvents['SystemTimeMicroseconds']) / 1e6"
_WHO = "user, current_database, if(client_name != '', client_name, http_user_agent) AS application"


class Running(NamedTuple):
    user: str
    database: str
    application: str
    cpu_s: float
    elapsed_s: float
    thread_ids: list[int]
    """Every thread that has taken part, whether or not it still does."""


RUNNING = f"""
SELECT {_WHO}, {_CPU_S}, elapsed, thread_ids
FROM system.processes WHERE query_id != queryID() ORDER BY elapsed DESC LIMIT 1000
"""

SERVER = """
SELECT toUnixTimestamp64Micro(now64(6)), uptime(),
       (SELECT maxOrNull(absolute_delay) FROM system.replicas)
"""


class Finished(NamedTuple):
    """Queries that are alike in all that could class them, and in their duration."""

    user: str
    database: str
    application: str
    cpu_s: float
    duration_s: float
    queries: int
    newest_us: int


# No group straddles a rule's CPU time or an SLO, so any of its members speaks for all.
FINISHED = f"""
WITH {_CPU_S} AS cpu_s, query_duration_ms / 1e3 AS duration_s,
     fromUnixTimestamp64Micro({{since_us:Int64}}) AS since
SELECT {_WHO}, min(cpu_s), max(duration_s), count(),
       toUnixTimestamp64Micro(max(event_time_microseconds))
FROM system.query_log
WHERE event_date >= toDate(since) AND event_time >= toDateTime(since)
  AND event_time_microseconds > since
  AND type IN ('QueryFinish', 'ExceptionWhileProcessing') AND is_initial_query
GROUP BY user, current_database, application, floor(8 * log2(query_duration_ms + 1)),
         arrayCount(limit_s -> cpu_s > limit_s, {{cpu_limits_s:Array(Float64)}}),
         arrayCount(slo_s -> duration_s > slo_s, {{slos_s:Array(Float64)}})
ORDER BY count() DESC LIMIT 5000
"""
