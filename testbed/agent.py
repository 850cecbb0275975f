"""The real `dbsched agent`, as a process of its own.

    with Node() as node, Agent(node, {"mode": "Enforce", "databases": [...]}) as agent:
        agent.start()                    # returns once /readyz answers 200
        agent.set_policy({"mode": "Shadow", "databases": [...]})
        agent.live(), agent.metric("dbsched_ticks_total"), agent.audit()

Leaving the block stops it with SIGTERM. It is killed, and its files go, even if the caller is.
"""

import json
import os
import signal
import subprocess
import sys
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Self, TypeVar

import psutil
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

from dbsched_api.labels import API_VERSION
from dbsched_api.live import LIVE_PATH, NodeState
from dbsched_api.periods import PERIODS_PATH, Period, read_periods
from testbed import tools
from testbed.cgroups import Node
from testbed.janitor import Janitor

T = TypeVar("T")
Wrap = Callable[[Sequence[str | Path]], Sequence[str | Path]]

DBSCHED = Path(sys.executable).with_name("dbsched")
PATIENCE_S = 90.0
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))
"""For loopback, whatever proxy the environment names."""


class Agent:
    """With a node and a policy's `spec` it reads files. Without them, `arguments` say where."""

    def __init__(
        self,
        node: Node | None = None,
        spec: Mapping[str, Any] | None = None,
        *,
        arguments: Sequence[str | Path] = (),
        env: Mapping[str, str] | None = None,
        secrets: Mapping[str, Mapping[str, bytes]] | None = None,
        wrap: Wrap = list,
    ) -> None:
        """`wrap` can put it in a cgroup: pass a container's `command`."""
        self._node, self._spec, self._arguments = node, spec, arguments
        self._env = env and {"PYTHONPATH": os.environ.get("PYTHONPATH", ""), **env}
        self._wrap, self._first_secrets = wrap, secrets or {}
        self._process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        self._exits = ExitStack()
        self._janitor = self._exits.enter_context(Janitor())
        self.folder = self._janitor.folder("dbsched-agent-")
        self.policy_file, self.pods_file = self.folder / "policy.json", self.folder / "pods.json"
        self.secrets, self.state_dir = self.folder / "secrets", self.folder / "state"
        self._log = self.folder / "agent.log"
        self.secrets.mkdir()
        self._log.touch()
        for name, keys in self._first_secrets.items():
            self.set_secret(name, keys)
        if self._spec is not None:
            self.set_policy(self._spec)
        return self

    def __exit__(self, *_: object) -> None:
        with self._exits:
            if self.running:
                self.stop()
            for supervisor in self.supervisors():
                with suppress(psutil.NoSuchProcess):
                    supervisor.terminate()
            deadline_s = time.monotonic() + PATIENCE_S
            while self.supervisors() and time.monotonic() < deadline_s:
                time.sleep(0.02)

    @property
    def process(self) -> subprocess.Popen[bytes]:
        assert self._process, "the agent has not been started"
        return self._process

    @property
    def running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    @property
    def program(self) -> list[str | Path]:
        return [DBSCHED, "agent", "--private-port", "0"]

    @property
    def command(self) -> list[str | Path]:
        command = [*self.program, "--state-dir", self.state_dir]
        if self._spec is not None:
            command += ["--policy", self.policy_file, "--pods", self.pods_file]
            command += ["--secrets", self.secrets]
        return [*command, "--listen", "127.0.0.1:0", *self._arguments]

    def set_policy(self, spec: Mapping[str, Any]) -> None:
        policy = {"apiVersion": API_VERSION, "kind": "SchedulingPolicy", "spec": spec}
        draft = self.folder / "policy.draft"
        draft.write_text(json.dumps(policy | {"metadata": {"name": "rig"}}))
        draft.replace(self.policy_file)

    def set_secret(self, name: str, keys: Mapping[str, bytes]) -> None:
        (self.secrets / name).mkdir(exist_ok=True)
        for key, value in keys.items():
            (self.secrets / name / key).write_bytes(value)

    def sync_pods(self) -> None:
        """Tell the agent of the node's pods as they are now."""
        if self._node:
            self._node.write_pods(self.pods_file)

    def start(self, wait: bool = True) -> Self:
        tools.apt("libbpf1")
        self.sync_pods()
        starts = len(self.logs("listening"))
        self._process = self._janitor.spawn(self._wrap(self.command), self._log, env=self._env)
        if wait:
            self.wait_until(lambda: len(self.logs("listening")) > starts, "the agent to listen")
            self.wait_until(self.ready, "the agent to be ready", every_s=0.02)
        return self

    def stop(self, how: signal.Signals = signal.SIGTERM) -> int:
        """Send a signal, and return the exit status."""
        self.process.send_signal(how)
        return self.process.wait(PATIENCE_S)

    def supervise_apart(self, wrap: Wrap) -> subprocess.Popen[bytes]:
        """Run the supervisor as the DaemonSet does. Call it before `start`."""
        self._arguments = [*self._arguments, "--supervised"]
        command = wrap([DBSCHED, "supervise", "--state-dir", self.state_dir])
        return self._janitor.spawn(command, self._log, env=self._env)

    def supervisors(self) -> list[psutil.Process]:
        """The living ones of its own state folder."""
        ours = {"dbsched_agent.supervisor", str(self.state_dir)}
        everyone = psutil.process_iter(["cmdline"])
        return [each for each in everyone if ours <= set(each.info["cmdline"] or ())]

    def crash(self) -> None:
        """Kill it and its supervisor together, so that its changes stay."""
        self.process.send_signal(signal.SIGSTOP)
        for supervisor in self.supervisors():
            supervisor.kill()
        self.stop(signal.SIGKILL)

    def wait_until(self, probe: Callable[[], T | None], what: str, every_s: float = 0.1) -> T:
        """Return what `probe` does, once that is true. A failure shows the end of the log."""
        deadline_s = time.monotonic() + PATIENCE_S
        while not (found := probe()):
            if not self.running or time.monotonic() > deadline_s:
                state = "timed out" if self.running else f"exited with {self.process.returncode}"
                raise TimeoutError(f"waiting for {what}: {state}\n{self.output()[-4000:]}")
            time.sleep(every_s)
        return found

    def wait_ticks(self, count: int) -> None:
        """Wait for this many more ticks to end. The first may have begun already."""
        goal = (self.metric("dbsched_ticks_total") or 0) + count
        self.wait_until(lambda: (self.metric("dbsched_ticks_total") or 0) >= goal, f"{count} ticks")

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.logs('listening')[-1]['port']}"

    def get(self, path: str, timeout_s: float = PATIENCE_S) -> bytes:
        with DIRECT.open(self.url + path, timeout=timeout_s) as response:
            body: bytes = response.read()
        return body

    def private(self, path: str) -> bytes:
        port = self.logs("listening")[-1]["private_port"]
        with DIRECT.open(f"http://127.0.0.1:{port}{path}", timeout=PATIENCE_S) as response:
            body: bytes = response.read()
        return body

    def periods(self, pod: str, since_s: float = 0.0) -> Sequence[Period]:
        return read_periods(self.private(f"{PERIODS_PATH}?pod={pod}&since={since_s}"))

    def ready(self) -> bool:
        try:
            return bool(self.get("/readyz"))
        except (urllib.error.URLError, ConnectionError):
            return False

    def live(self) -> NodeState:
        return NodeState.model_validate_json(self.get(LIVE_PATH))

    def samples(self) -> list[Sample]:
        families = text_string_to_metric_families(self.get("/metrics").decode())
        return [sample for family in families for sample in family.samples]

    def metric(self, name: str, **labels: str) -> float | None:
        """The sum of the series with these labels; None if there is none."""
        values = [
            sample.value
            for sample in self.samples()
            if sample.name == name and labels.items() <= sample.labels.items()
        ]
        return sum(values) if values else None

    def output(self) -> str:
        return self._log.read_text()

    def logs(self, message: str | None = None) -> list[dict[str, Any]]:
        """Its JSON lines so far, over all its starts."""
        whole_lines = self.output().split("\n")[:-1]
        records = [json.loads(line) for line in whole_lines if line.startswith("{")]
        return [record for record in records if message in (None, record["message"])]

    def audit(self) -> list[dict[str, Any]]:
        return self.logs("change")
