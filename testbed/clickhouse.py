"""The real ClickHouse engine in a container of the rig, behind `chdb_front.py`."""

import urllib.parse
import urllib.request
from contextlib import ExitStack
from typing import Self

from testbed import chdb_front
from testbed.agent import DIRECT
from testbed.cgroups import Container
from testbed.cluster.kube import eventually
from testbed.janitor import Janitor

APP = {"X-ClickHouse-User": "app", "X-ClickHouse-Key": "app"}
"""The headers of a client's login."""


class ClickHouse:
    """The server is pid 1 of a PID namespace."""

    def __init__(self, container: Container, log_flush_ms: int = 100) -> None:
        self.container, self.port, self._log_flush_ms = container, 0, log_flush_ms
        self.secret = {"username": b"monitor", "password": b"swordfish"}
        with ExitStack() as undo:
            self._janitor = undo.enter_context(Janitor())
            self.folder = self._janitor.folder("dbsched-clickhouse-")
            self.start()
            self._undo = undo.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._undo.close()

    def start(self) -> None:
        """On the port that it had before, if any."""
        (told := self.folder / "port").unlink(missing_ok=True)
        server = chdb_front.command(self.folder, self._log_flush_ms, self.port)
        self._janitor.spawn(self.container.command(server, own_pids=True), self.folder / "log")
        self.port = int(eventually(lambda: told.exists() and told.read_text(), "chdb to listen"))

    def sql(self, query: str, **settings: object) -> str:
        """Returns its rows, with tabs between the columns."""
        url = (
            f"http://127.0.0.1:{self.port}/?{urllib.parse.urlencode({'query': query, **settings})}"
        )
        with DIRECT.open(urllib.request.Request(url, headers=APP), timeout=600) as response:
            rows: bytes = response.read()
        return rows.decode().strip()
