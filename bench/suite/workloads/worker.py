"""A batch pod's program: each request is one job. Takes a folder, and writes its port there."""

import hashlib
import sys
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

ROUNDS = 300_000


class _Worker(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self) -> None:
        # It lets go of the interpreter's lock, so jobs run side by side.
        hashlib.pbkdf2_hmac("sha256", self.path.encode(), b"salt", ROUNDS)
        self.send_response(204)
        self.end_headers()

    def handle(self) -> None:
        with suppress(ConnectionError):  # Clients hang up when a run ends.
            super().handle()

    def log_message(self, *_: object, **__: object) -> None:
        pass


if __name__ == "__main__":
    with ThreadingHTTPServer(("127.0.0.1", 0), _Worker) as server:
        Path(sys.argv[1], "port").write_text(str(server.server_port))
        server.serve_forever()
