"""ClickHouse's HTTP interface, as far as the agent uses it, in front of the real engine in chdb.

Takes a folder, and writes its port there. The engine has no users, so logins are checked here.
It has no cluster either: a query whose log_comment is USER/AGENT shows in system.processes as a
shard's part of that user's Distributed query would, by ClickHouse's source.
"""

import re
import sys
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

LOGINS = {("monitor", "swordfish"): 2, ("strict", "swordfish"): 1, ("app", "app"): 0}
"""The setting readonly that each user's requests run under."""
_CONFIG = """<clickhouse><query_log>
<table>query_log</table><flush_interval_milliseconds>{}</flush_interval_milliseconds>
</query_log><os_threads_nice_value_merge_mutate>3</os_threads_nice_value_merge_mutate>
</clickhouse>"""
_PROCESSES = """FROM (
WITH splitByChar('/', Settings['log_comment']) AS origin, origin[1] != '' AS on_shard
SELECT * REPLACE (if(on_shard, origin[1], p.initial_user) AS initial_user,
                  if(on_shard, 'ClickHouse server', p.client_name) AS client_name,
                  origin[2] AS http_user_agent)
FROM system.processes AS p)"""


def command(folder: Path, log_flush_ms: int, port: int = 0) -> list[str]:
    return [sys.executable, "-P", __file__, str(folder), str(log_flush_ms), str(port)]


class _Front(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    engine_address: str

    def do_GET(self) -> None:
        if self.path == "/ping":
            return self._answer(200, "Ok.\n")
        settings = dict(parse_qsl(urlsplit(self.path).query))
        login = self.headers["X-ClickHouse-User"], self.headers["X-ClickHouse-Key"]
        if login not in LOGINS:
            return self._answer(403, f"Code: 516. Authentication failed for {login}")
        query, form = settings.pop("query"), settings.pop("default_format", "TSV")
        query = query.replace("FROM system.processes", _PROCESSES)
        settings.pop("wait_end_of_query", None)
        parameters = {key[6:]: settings.pop(key) for key in list(settings) if key[:6] == "param_"}
        with chdb.connect(self.engine_address) as engine:
            try:
                if settings.get("log_queries") == "0":
                    engine.query("SET log_queries = 0")
                engine.query(f"SET readonly = {LOGINS[login]}")
                for name, value in settings.items():
                    setting = f"SET {name} = '{value}'"
                    engine.query(f"USE {value}" if name == "database" else setting)
                return self._answer(200, str(engine.query(query, form, params=parameters)))
            except RuntimeError as error:
                return self._answer(500, str(error))

    def _answer(self, status: int, text: str) -> None:
        self.send_response(status)
        if status != 200:
            self.send_header("X-ClickHouse-Exception-Code", re.findall(r"Code: (\d+)", text)[0])
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())

    def handle(self) -> None:
        with suppress(ConnectionError):  # A client may hang up on a query.
            super().handle()

    def log_message(self, *_: object, **__: object) -> None:
        pass


if __name__ == "__main__":
    import chdb

    home = Path(sys.argv[1])
    (home / "config.xml").write_text(_CONFIG.format(sys.argv[2]))
    _Front.engine_address = f"{home}/data?config-file={home}/config.xml"
    ThreadingHTTPServer.request_queue_size = 128
    server = ThreadingHTTPServer(("127.0.0.1", int(sys.argv[3])), _Front)
    with chdb.connect(_Front.engine_address), server:
        (home / "port").write_text(str(server.server_port))
        server.serve_forever()
