"""ClickHouse's HTTP interface, as far as the agent uses it, in front of the real engine in chdb.

Takes a folder, and writes its port there. The engine has no users, so logins are checked here.
"""

import re
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import chdb

FOLDER = Path(sys.argv[1])
CONFIG = """<clickhouse><query_log>
<table>query_log</table><flush_interval_milliseconds>100</flush_interval_milliseconds>
</query_log></clickhouse>"""
# The setting readonly that each user's requests run under. A GET never writes.
LOGINS = {("monitor", "swordfish"): 2, ("strict", "swordfish"): 1, ("app", "app"): 0}


class Front(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        settings = dict(parse_qsl(urlsplit(self.path).query))
        login = self.headers["X-ClickHouse-User"], self.headers["X-ClickHouse-Key"]
        if login not in LOGINS:
            return self.answer(403, f"Code: 516. Authentication failed for {login}")
        query, form = settings.pop("query"), settings.pop("default_format", "TSV")
        settings.pop("wait_end_of_query", None)
        parameters = {key[6:]: settings.pop(key) for key in list(settings) if key[:6] == "param_"}
        with chdb.connect(ADDRESS) as engine:
            try:
                if settings.get("log_queries") == "0":
                    engine.query("SET log_queries = 0")
                engine.query(f"SET readonly = {LOGINS[login]}")
                for name, value in settings.items():
                    engine.query(f"USE {value}" if name == "database" else f"SET {name} = {value}")
                return self.answer(200, str(engine.query(query, form, params=parameters)))
            except RuntimeError as error:
                return self.answer(500, str(error))

    def answer(self, status, text):
        self.send_response(status)
        if status != 200:
            self.send_header("X-ClickHouse-Exception-Code", re.search(r"Code: (\d+)", text)[1])
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


(FOLDER / "config.xml").write_text(CONFIG)
ADDRESS = f"{FOLDER}/data?config-file={FOLDER}/config.xml"
with chdb.connect(ADDRESS), ThreadingHTTPServer(("127.0.0.1", 0), Front) as server:
    (FOLDER / "port").write_text(str(server.server_port))
    server.serve_forever()
