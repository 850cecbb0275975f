"""A real MySQL or MariaDB on loopback, in a container of the rig, gone when the block ends.

    with Mysql("mariadb", pod.main) as db:
        agent.set_secret("orders-monitor", db.secret)
        session = await db.connect("app")

`app` and `analyst` may do anything in the database `shop`. `monitor` has the documented grants and
nothing more.
"""

import asyncio
import os
import secrets
import shutil
import signal
import subprocess
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Self

import asyncmy
from asyncmy.errors import OperationalError

from testbed import tools
from testbed.cgroups import Container
from testbed.cluster.kube import eventually
from testbed.cluster.pki import Authority
from testbed.janitor import Janitor
from testbed.postgres import free_port

FLAVORS = ("mysql-9", "mysql-8.0", "mariadb")
SERVER_NAME = "mysql.rig.test"
"""The name in the server's certificate."""

_SETTINGS = {
    "user": "root",
    "bind-address": "127.0.0.1",
    "skip-name-resolve": "ON",
    "innodb-use-native-aio": "OFF",
    "innodb-flush-log-at-trx-commit": 2,
    "sync-binlog": 0,
    "loose-mysqlx": "OFF",
}
_GRANTS = {
    False: ("PROCESS, REPLICATION CLIENT ON *.*", "SELECT ON performance_schema.*"),
    True: ("PROCESS, SLAVE MONITOR ON *.*",),
}


class Mysql:
    """Its files are on tmpfs. With `own_pids` it is pid 1 of a PID namespace.

    With `tls` it has a certificate, whose issuer is in `secret`. MySQL otherwise makes its own.
    """

    def __init__(
        self,
        flavor: str,
        container: Container,
        *,
        own_pids: bool = False,
        tls: bool = False,
        settings: Mapping[str, object] | None = None,
    ) -> None:
        self.flavor, self.container, self.own_pids = flavor, container, own_pids
        self.is_mariadb, self.port = flavor == "mariadb", free_port()
        self.password = secrets.token_hex(12)
        self.secret = {"username": b"monitor", "password": self.password.encode()}
        with ExitStack() as undo:
            self._janitor = undo.enter_context(Janitor())
            self.folder = self._janitor.folder("dbsched-mysql-", "/dev/shm")
            self.log, self._socket = self.folder / "server.log", self.folder / "socket"
            self._server, empty = _install(flavor)
            shutil.copytree(empty, self.folder / "data")
            self.settings = {**_SETTINGS, **(self._certify() if tls else {}), **(settings or {})}
            self.start()
            undo.callback(self.stop, signal.SIGKILL)
            self.sql("CREATE DATABASE shop", database=None)
            self.add_user("monitor", *_GRANTS[self.is_mariadb])
            for user in ("app", "analyst"):
                self.add_user(user, "ALL ON shop.*")
            self._undo = undo.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._undo.close()

    @property
    def pid(self) -> int:
        """On the host."""
        pid = self.process.pid
        return int(Path(f"/proc/{pid}/task/{pid}/children").read_text()) if self.own_pids else pid

    def add_user(self, name: str, *grants: str) -> None:
        account = "'" + name.replace("\\", "\\\\").replace("'", "''") + "'@'%'"
        granted = "".join(f"; GRANT {each} TO {account}" for each in grants)
        self.sql(f"CREATE USER {account} IDENTIFIED BY '{self.password}'{granted}")

    async def connect(self, user: str = "app", **options: Any) -> Any:
        defaults = {"database": "shop", "autocommit": True, "allow_public_key_retrieval": True}
        address = {"host": "127.0.0.1", "port": self.port, "password": self.password}
        return await asyncmy.connect(user=user, **address | defaults | options)

    def sql(self, script: str, database: str | None = "shop") -> list[Any]:
        """Run statements as root, and return the rows of the last."""

        async def run() -> list[Any]:
            login: Any = {"unix_socket": str(self._socket), "user": "root", "database": database}
            session = await asyncmy.connect(**login, autocommit=True)
            try:
                cursor = session.cursor()
                await cursor.execute(script)
                while await cursor.nextset():
                    pass
                return list(await cursor.fetchall() or ())
            finally:
                await session.ensure_closed()

        with ThreadPoolExecutor(1) as pool:  # The caller's thread may already run an event loop.
            return pool.submit(asyncio.run, run()).result()

    def start(self) -> None:
        places = {"datadir": self.folder / "data", "tmpdir": self.folder, "socket": self._socket}
        places["pid-file"] = self.folder / "pid"
        settings = {**places, "port": self.port, "server-id": self.port, **self.settings}
        argv = [*self._server, *(f"--{name}={value}" for name, value in settings.items())]
        command = self.container.command(argv, own_pids=self.own_pids)
        self.process = self._janitor.spawn(command, self.log, cwd=self.folder)

        def ready() -> bool:
            if self.process.poll() is not None:
                raise RuntimeError(f"{self.flavor} did not start:\n{self.log.read_text()[-2000:]}")
            with suppress(OperationalError):
                return bool(self.sql("SELECT 1", database=None))
            return False

        eventually(ready, f"{self.flavor} to accept connections")

    def stop(self, how: signal.Signals = signal.SIGTERM) -> None:
        if self.process.poll() is None:
            os.kill(self.pid, how)
        self.process.wait(120)

    def follow(self, primary: "Mysql") -> None:
        """Replicate what a server with a binary log writes from now on."""
        primary.add_user("replica", "REPLICATION SLAVE ON *.*")
        new = self.flavor == "mysql-9"
        file, position, *_ = primary.sql(f"SHOW {'BINARY LOG' if new else 'MASTER'} STATUS")[0]
        options = {"HOST": "127.0.0.1", "PORT": primary.port, "USER": "replica"}
        options |= {"PASSWORD": primary.password, "LOG_FILE": file, "LOG_POS": position}
        options |= {} if self.is_mariadb else {"SSL": 1}
        word = "SOURCE" if new else "MASTER"
        listed = ", ".join(f"{word}_{name} = {value!r}" for name, value in options.items())
        self.sql(f"CHANGE {'REPLICATION SOURCE' if new else word} TO {listed}")
        self.sql(f"START {'REPLICA' if new else 'SLAVE'}")

    def _certify(self) -> dict[str, Path]:
        authority = Authority(self.folder / "pki")
        server = authority.issue(SERVER_NAME, hostnames=[SERVER_NAME])
        client = authority.issue("monitor")
        files = {"ca.crt": authority.certificate, "tls.crt": client.certificate}
        files["tls.key"] = client.key
        self.secret |= {key: path.read_bytes() for key, path in files.items()}
        return {"ssl-ca": files["ca.crt"], "ssl-cert": server.certificate, "ssl-key": server.key}


def _install(flavor: str) -> tuple[list[str | Path], Path]:
    """The server's command, and an empty data directory for it."""
    tools.require_root("MySQL")
    if flavor == "mariadb":
        tools.apt("mariadb-server-core", "mariadb-client-core")
        server: list[str | Path] = ["/usr/sbin/mariadbd", "--no-defaults"]
        create: list[str | Path] = ["mariadb-install-db", "--no-defaults", "--skip-test-db"]
        create += ["--auth-root-authentication-method=normal", "--skip-name-resolve"]
    else:
        prefix = tools.conda(f"mysql-server {flavor.removeprefix('mysql-')}.*")
        server = [prefix / "bin/mysqld", "--no-defaults"]
        create = [*server, "--initialize-insecure"]

    def build(folder: Path) -> None:
        command = [*create, "--user=root", f"--datadir={folder}"]
        subprocess.run(command, check=True, capture_output=True)
        (folder / "auto.cnf").unlink(missing_ok=True)  # Each copy needs an id of its own.

    version = subprocess.check_output([*server, "--version"], text=True)
    return server, tools.cached(f"{flavor}-{tools.fingerprint(version)}", build)
