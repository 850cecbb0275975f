"""A real Patroni pair under load, with a real API server as its DCS.

    with Pair(plane, [first_pod, second_pod], clients) as pair:
        pair.switch_over()    # or pair.fail_over()

The API server must know the pods, which need `labels()` and addresses of their own. Patroni is
pid 1 of each, is started as its makers' image starts it, and labels its pod with `role`.
"""

import json
import os
import secrets
import subprocess
import threading
import time
import urllib.error
import urllib.request
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Self

import psutil

from dbsched_agent.linux import procfs
from dbsched_api.classes import WorkClass
from dbsched_api.live import NodeState
from testbed import tools
from testbed.agent import DIRECT
from testbed.cgroups import Container, Pod
from testbed.cluster.control_plane import ControlPlane
from testbed.janitor import Janitor
from testbed.postgres import ROLES, SETTINGS, free_port, hand_over, unprivileged

RELEASE = "4.1.5"
PATIENCE_S = 120.0
ADDRESSES = ("127.0.0.2", "127.0.0.3")
CPU = max(os.sched_getaffinity(0))
"""The one that both servers keep to."""

_REPORT = "SELECT count(*) FROM (SELECT generate_series(1, 3000000)) AS numbers;\n"
_LOOKUP = "SELECT max(n) FROM (SELECT generate_series(1, 10000) AS n) AS numbers;\n"
_CHECKOUT = f"BEGIN;\n{_LOOKUP * 3}INSERT INTO orders VALUES (now());\nCOMMIT;\n"
_LOADS = (
    ("primary", "app", _CHECKOUT, "--client=8 --rate=20 --latency-limit=200"),
    ("primary", "app", _REPORT, "--client=16"),
    ("standby", "app", _LOOKUP, "--client=2 --rate=10"),
    ("standby", "analyst", _REPORT, "--client=2"),
)
"""The primary's reports have the user of its transactions, so only their slowness shows them."""


def labels() -> dict[str, str]:
    """For the pods of one new pair."""
    return {"application": "patroni", "cluster-name": f"orders-{secrets.token_hex(2)}"}


def _command() -> list[str | Path]:
    """On conda-forge's Python, since ours may be where PostgreSQL's user cannot reach it."""

    def install(venv: Path) -> None:
        python = tools.conda("python 3.12.*", "pip") / "bin/python"
        subprocess.run([python, "-m", "venv", venv], check=True)
        package = f"patroni[psycopg2-binary]=={RELEASE}"
        subprocess.run([venv / "bin/pip", "install", "--quiet", package], check=True)

    venv = tools.cached(f"patroni-{RELEASE}", install)
    return [venv / "bin/python3", venv / "bin/patroni"]


class Member:
    def __init__(self, pair: "Pair", pod: Pod) -> None:
        self.pod, self._pair = pod, pair
        self._folder = pair.janitor.folder("dbsched-patroni-")
        self.log = self._folder / "patroni.log"
        (self._folder / "patroni.yml").write_text(json.dumps(self._configuration()))
        (self._folder / "kubeconfig").write_text(pair.kubeconfig)
        hand_over(self._folder, *self._folder.iterdir())

    def start(self) -> None:
        # Patroni looks for the postmaster in /proc, which must be its PID namespace's.
        inside = ["unshare", "--mount-proc", "taskset", "--cpu-list", str(CPU)]
        inside += unprivileged([*_command(), "patroni.yml"])
        env = {"PATH": os.defpath, "HOME": str(self._folder), "KUBECONFIG": "kubeconfig"}
        command = self.pod.main.command(inside, own_pids=True)
        self._pair.janitor.spawn(command, self.log, cwd=self._folder, env=env)

    def ask(self, path: str, body: object = None) -> bool:
        """Whether its REST API says yes, as to the health checks `/primary` and `/replica`."""
        data = None if body is None else json.dumps(body).encode()
        url = f"http://{self.pod.ip}:{self._pair.rest_port}{path}"
        with suppress(urllib.error.URLError, ConnectionError), DIRECT.open(url, data, PATIENCE_S):
            return True
        return False

    def until(self, path: str) -> None:
        deadline_s = time.monotonic() + PATIENCE_S
        while not self.ask(path):
            if time.monotonic() > deadline_s:
                raise TimeoutError(f"{path} of {self.pod.name}:\n{self.log.read_text()[-3000:]}")
            time.sleep(0.1)

    def sql(self, script: str, database: str = "shop") -> None:
        login = f"host={self.pod.ip} port={self._pair.port} user=postgres dbname={database}"
        psql = [str(tools.postgres() / "psql"), "--no-psqlrc", "--set=ON_ERROR_STOP=1", login]
        subprocess.run(psql, input=script, text=True, stdout=subprocess.DEVNULL, check=True)

    def priorities(self) -> list[tuple[str, bool]]:
        """The title of each thread's process, and whether the kernel has the thread demoted."""
        found = []
        for tid in self.pod.main.cgroup.tids():
            with suppress(*procfs.GONE, psutil.NoSuchProcess):
                demoted = os.sched_getscheduler(tid) != os.SCHED_OTHER
                found.append((procfs.title(tid), demoted or psutil.Process(tid).nice() > 0))
        return found

    def is_protected(self, live: NodeState) -> bool:
        """As an oltp primary: its latency is measured, and the kernel has its reports demoted."""
        for pod in (each for each in live.pods if each.pod.endswith(f"/{self.pod.name}")):
            work = pod.classes.get(WorkClass.OLTP)
            return (
                (pod.role, pod.work_class, pod.enforced) == ("primary", WorkClass.OLTP, True)
                and bool(work and work.latency and work.latency.source == "ebpf")
                and any(each.yields for each in pod.statements)
                and any(" app shop " in title and low for title, low in self.priorities())
            )
        return False

    def _configuration(self) -> dict[str, Any]:
        pair, pod = self._pair, self.pod
        rest, server = (f"{pod.ip}:{port}" for port in (pair.rest_port, pair.port))
        # 20 s is the shortest leader lease that Patroni takes.
        timing = {"ttl": 20, "loop_wait": 2, "retry_timeout": 8}
        return {
            "scope": pod.labels["cluster-name"],
            "name": pod.name,
            "kubernetes": {"context": "rig", "labels": {"application": "patroni"}},
            "restapi": {"listen": rest, "connect_address": rest},
            "bootstrap": {
                "dcs": timing | {"postgresql": {"use_pg_rewind": True}},
                "initdb": ["no-sync", "no-locale", {"encoding": "UTF8"}],
            },
            "postgresql": {
                "listen": server,
                "connect_address": server,
                "bin_dir": str(tools.postgres()),
                "data_dir": str(self._folder / "data"),
                "use_unix_socket": True,
                "basebackup": ["no-sync", {"checkpoint": "fast"}],
                "authentication": {
                    "superuser": {"username": "postgres"},
                    "replication": {"username": "standby"},
                },
                "parameters": SETTINGS | {"unix_socket_directories": str(self._folder)},
                "pg_hba": [
                    "local all all trust",
                    "host all monitor all scram-sha-256",
                    "host all,replication all 127.0.0.0/8 trust",
                ],
            },
        }


class Pair(ExitStack):
    def __init__(self, plane: ControlPlane, pods: Sequence[Pod], clients: Container) -> None:
        super().__init__()
        self.port, self.rest_port = free_port(), free_port()
        password = secrets.token_hex(12)
        self.secret = {"username": b"monitor", "password": password.encode()}
        self.kubeconfig = plane.kubectl("config", "view", "--flatten")
        with ExitStack() as undo:
            self.janitor = undo.enter_context(Janitor())
            self.primary, self.replica = (Member(self, pod) for pod in pods)
            self.primary.start()
            self.primary.until("/primary")
            self.primary.sql(ROLES.format(password=password), "postgres")
            self.primary.sql("SET ROLE app; CREATE TABLE orders (at timestamptz)")
            self.replica.start()
            for load in _LOADS:
                self._load(clients, *load)
            self.replica.until("/replica")
            self.push(undo.pop_all())

    def switch_over(self) -> None:
        """Returns once the other member answers as the primary."""
        names = {"leader": self.primary.pod.name, "candidate": self.replica.pod.name}
        # The answer comes up to a second after the promotion.
        threading.Thread(target=self.primary.ask, args=("/switchover", names)).start()
        self._change_roles()

    def fail_over(self) -> None:
        """The same, after a crash. The old primary stays down until `replica.start()`."""
        self.primary.pod.restart()
        self._change_roles()

    def _change_roles(self) -> None:
        self.primary, self.replica = self.replica, self.primary
        self.primary.until("/primary")

    def _load(self, clients: Container, role: str, user: str, script: str, options: str) -> None:
        """Clients that reconnect to whichever server has the role."""
        folder = self.janitor.folder("dbsched-patroni-load-")
        (folder / "script").write_text(script)
        hosts = ",".join(each.pod.ip for each in (self.primary, self.replica))
        login = f"host={hosts} port={self.port} user={user} dbname=shop target_session_attrs={role}"
        again = f'while :; do "$0" --no-vacuum -T 86400 -f script {options} "$1"; sleep .3; done'
        command = clients.command(["sh", "-c", again, tools.postgres() / "pgbench", login])
        self.janitor.spawn(command, folder / "log", cwd=folder)


class HealthChecks:
    """Watches the kernel for anything that would delay Patroni, from its first `with` line on."""

    def __init__(self, pair: Pair) -> None:
        self.seen: set[str] = set()
        self.delayed: set[str] = set()
        self._members, self._done = (pair.primary, pair.replica), threading.Event()
        self._weights = [each.pod.cgroup.weight() for each in self._members]
        self._thread = threading.Thread(target=self._watch)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()

    def _watch(self) -> None:
        while not self._done.wait(0.1):
            for member, weight in zip(self._members, self._weights, strict=True):
                with suppress(OSError):  # Its container is being replaced.
                    self._look(member, weight)

    def _look(self, member: Member, weight: int) -> None:
        pod = member.pod
        found = [(part, low) for title, low in member.priorities() if (part := _part(title))]
        if any(part == "process" for part, _ in found):
            capped = pod.cgroup.quota_us() or pod.main.cgroup.quota_us()
            found += [("weight", pod.cgroup.weight() < weight), ("quota", bool(capped))]
        self.seen.update(part for part, _ in found)
        self.delayed.update(f"{pod.name}: {part}" for part, low in found if low)


def _part(title: str) -> str | None:
    """Only Patroni uses the Unix socket, and only Patroni starts programs."""
    if title.startswith("postgres: "):
        return "session" if " [local] " in title else None
    program = Path(title.partition(" ")[0]).name
    return "process" if "/bin/patroni " in title else program if "pg_" in program else None
