"""A real PostgreSQL on loopback, alone or in a container of the rig, gone when the block ends.

    with Postgres(18, container=pod.main, scale=10) as db:
        agent.set_secret("orders-monitor", db.secret)
        subprocess.run([db.bin / "pgbench", "--time=10", db.url("app")])

The database `shop` has pgbench's tables, which `app` and `analyst` may read and write. `monitor`
has pg_monitor and nothing more. All three log in with SCRAM.
"""

import os
import secrets
import shutil
import signal
import socket
import subprocess
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Literal, Self

from testbed import tools
from testbed.cgroups import Container
from testbed.cluster.kube import eventually
from testbed.cluster.pki import Authority
from testbed.janitor import Janitor

SERVER_NAME = "postgres.rig.test"
"""The name in the server's certificate."""

_NOBODY = 65534
SETTINGS = {
    "listen_addresses": "127.0.0.1",
    "fsync": "off",
    "cluster_name": "rig",
    # Both kinds of shared memory then vanish with the server's processes and its folder.
    "dynamic_shared_memory_type": "mmap",
    "shared_memory_type": "mmap",
}
ROLES = """
    CREATE ROLE monitor LOGIN PASSWORD '{password}' IN ROLE pg_monitor;
    CREATE ROLE app LOGIN PASSWORD '{password}';
    CREATE ROLE analyst LOGIN PASSWORD '{password}' IN ROLE app;
    CREATE DATABASE shop OWNER app;
"""
_SHUTDOWNS = {"smart": signal.SIGTERM, "fast": signal.SIGINT, "immediate": signal.SIGQUIT}


class Postgres:
    """With `own_pids` the postmaster is pid 1 of a PID namespace, as in a real container.

    With `tls`, `monitor` must use TLS and show the client certificate in `secret`, and a
    PgBouncer uses TLS on both of its sides.

    With `in_memory` its files are on tmpfs. On a disk, writeback stalls commits even without fsync.
    """

    def __init__(
        self,
        major: int = 18,
        *,
        container: Container | None = None,
        own_pids: bool = False,
        scale: int = 1,
        tls: bool = False,
        in_memory: bool = False,
        settings: Mapping[str, object] | None = None,
        primary: "Postgres | None" = None,
    ) -> None:
        self.major, self.container, self.own_pids = major, container, own_pids
        self._tls = ""
        self.bin = tools.postgres(major)
        self.port = free_port()
        self.password: str = primary.password if primary else secrets.token_hex(12)
        self.secret = {"username": b"monitor", "password": self.password.encode()}
        with ExitStack() as undo:
            self._janitor = undo.enter_context(Janitor())
            self.folder = self._janitor.folder(
                "dbsched-postgres-", "/dev/shm" if in_memory else None
            )
            self.data, self.log = self.folder / "data", self.folder / "server.log"
            hand_over(self.folder)
            self._create(primary)
            self._configure({**SETTINGS, **(settings or {})}, tls)
            self.start()
            undo.callback(self.stop, "immediate")
            if not primary:
                self.sql(ROLES.format(password=self.password), database="postgres")
                self._run("pgbench", "--initialize", f"--scale={scale}", "--quiet", self.url())
            self._undo = undo.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._undo.close()

    @property
    def pid(self) -> int:
        """The postmaster's, on the host."""
        pid = self.process.pid
        return int(Path(f"/proc/{pid}/task/{pid}/children").read_text()) if self.own_pids else pid

    def url(self, user: str = "app", database: str = "shop", port: int | None = None) -> str:
        """For psql, pgbench or asyncpg. The port of a pooler may be given."""
        return f"postgresql://{user}:{self.password}@127.0.0.1:{port or self.port}/{database}"

    def sql(self, script: str, database: str = "shop") -> str:
        """Run statements as the superuser. Returns their rows, with | between the columns."""
        options = ("--no-psqlrc", "--no-align", "--tuples-only", "--quiet", "--set=ON_ERROR_STOP=1")
        return self._run("psql", *self._superuser, *options, database, input=script).strip()

    def trust_clients(self) -> None:
        """Skip SCRAM for `shop`: hundreds of key derivations would outlast a warm-up."""
        rules = self.data / "pg_hba.conf"
        rules.write_text("host shop all 127.0.0.1/32 trust\n" + rules.read_text())
        self.sql("SELECT pg_reload_conf()")

    def start(self) -> None:
        self.process = self._spawn([self.bin / "postgres", "-D", self.data], self.container)

        def ready() -> bool:
            if self.process.poll() is not None:
                raise RuntimeError(f"PostgreSQL did not start:\n{self.log.read_text()[-2000:]}")
            probe = [str(self.bin / "pg_isready"), "--quiet", *self._superuser]
            return subprocess.run(probe, check=False).returncode == 0

        eventually(ready, "PostgreSQL to accept connections")

    def stop(self, mode: Literal["smart", "fast", "immediate"] = "fast", wait: bool = True) -> None:
        if self.process.poll() is None:
            # It may have exited by itself, a moment before its PID namespace.
            with suppress(ValueError, FileNotFoundError, ProcessLookupError):
                os.kill(self.pid, _SHUTDOWNS[mode])
        if wait:
            self.process.wait(120)

    def standby(self, container: Container | None = None, own_pids: bool = False) -> "Postgres":
        """A streaming replica, which ends with this server. `SELECT pg_promote()` promotes it."""
        replica = Postgres(self.major, container=container, own_pids=own_pids, primary=self)
        return self._undo.enter_context(replica)

    def pgbouncer(self, pool_size: int, container: Container | None = None) -> int:
        """Start a PgBouncer in transaction mode, which ends with this server. Returns its port."""
        tools.apt("pgbouncer")
        port = free_port()
        users, config = self.folder / "users.txt", self.folder / f"pgbouncer-{port}.ini"
        users.write_text(f'"app" "{self.password}"\n"analyst" "{self.password}"\n')
        config.write_text(
            f"[databases]\nshop = host=127.0.0.1 port={self.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            f"auth_type = scram-sha-256\nauth_file = {users}\nmax_client_conn = 500\n"
            f"pool_mode = transaction\ndefault_pool_size = {pool_size}\n{self._tls}"
        )
        hand_over(users, config)
        self._spawn(["/usr/sbin/pgbouncer", config], container, own_pids=False)
        eventually(lambda: _listens(port), "PgBouncer to listen")
        return port

    @property
    def _superuser(self) -> tuple[str, ...]:
        return (f"--host={self.folder}", f"--port={self.port}", "--username=postgres")

    def _create(self, primary: "Postgres | None") -> None:
        if primary:
            copy = ("--write-recovery-conf", "--checkpoint=fast", "--no-sync")
            self._run("pg_basebackup", *primary._superuser, *copy, f"--pgdata={self.data}")
        else:
            options = ("--username=postgres", "--no-sync", "--no-locale", "--encoding=UTF8")
            self._run("initdb", *options, f"--pgdata={self.data}")

    def _configure(self, settings: dict[str, object], tls: bool) -> None:
        settings |= {"port": self.port, "unix_socket_directories": self.folder}
        rules = ["local all all trust", "local replication all trust"]
        if tls:
            authority = Authority(self.folder / "pki")
            server = authority.issue(SERVER_NAME, hostnames=[SERVER_NAME])
            client = authority.issue("monitor")
            server.key.chmod(0o600)
            hand_over(authority.folder, *authority.folder.iterdir())
            settings |= {"ssl": "on", "ssl_ca_file": authority.certificate}
            settings |= {"ssl_cert_file": server.certificate, "ssl_key_file": server.key}
            self._tls = (
                "client_tls_sslmode = require\nserver_tls_sslmode = require\n"
                f"client_tls_cert_file = {server.certificate}\nclient_tls_key_file = {server.key}\n"
            )
            files = {"ca.crt": authority.certificate, "tls.crt": client.certificate}
            files["tls.key"] = client.key
            self.secret |= {key: path.read_bytes() for key, path in files.items()}
            rules += ["hostssl all monitor all scram-sha-256 clientcert=verify-full"]
            rules += ["host all monitor all reject"]
        rules += ["host all all all scram-sha-256", ""]
        (self.data / "pg_hba.conf").write_text("\n".join(rules))
        with (self.data / "postgresql.conf").open("a") as config:
            config.writelines(f"{name} = '{value}'\n" for name, value in settings.items())

    def _spawn(
        self, argv: list[str | Path], container: Container | None, own_pids: bool | None = None
    ) -> subprocess.Popen[Any]:
        own_pids = self.own_pids if own_pids is None else own_pids
        command = unprivileged(argv)
        if container:
            command = container.command(command, own_pids=own_pids)
        elif own_pids:
            tools.require_root("a PID namespace")
            command = ["unshare", "--pid", "--fork", "--kill-child", *command]
        return self._janitor.spawn(command, self.log, cwd=self.folder)

    def _run(self, program: str, *arguments: str, input: str = "") -> str:
        command = unprivileged([self.bin / program, *arguments])
        done = subprocess.run(
            command, input=input, capture_output=True, text=True, cwd=self.folder, check=False
        )
        if done.returncode:
            raise RuntimeError(f"{program} failed: {done.stderr}")
        return done.stdout


def unprivileged(argv: list[str | Path]) -> list[str]:
    """PostgreSQL refuses to run as root."""
    drop = ["setpriv", f"--reuid={_NOBODY}", f"--regid={_NOBODY}", "--clear-groups"]
    return [*(drop if os.geteuid() == 0 else []), *map(str, argv)]


def hand_over(*paths: Path) -> None:
    if os.geteuid() == 0:
        for path in paths:
            shutil.chown(path, _NOBODY, _NOBODY)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port: int = listener.getsockname()[1]
    return port


def _listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
