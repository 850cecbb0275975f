"""A cluster as a person sees it: through kubectl and helm."""

import json
import os
import subprocess
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from testbed import tools

T = TypeVar("T")


class CommandFailed(RuntimeError):
    """A program exited with an error. The message holds what it printed."""


def run(*command: str | Path, stdin: str = "", env: Mapping[str, str] | None = None) -> str:
    done = subprocess.run(
        command, input=stdin, env=env, capture_output=True, text=True, check=False
    )
    if done.returncode:
        raise CommandFailed(f"{' '.join(map(str, command))}\n{done.stdout}{done.stderr}")
    return done.stdout


def eventually(probe: Callable[[], T | None], what: str, timeout_s: float = 120) -> T:
    """Return what `probe` does, once that is true. A failed command means "not yet"."""
    deadline = time.monotonic() + timeout_s
    pause_s = 0.1
    while True:
        failure = None
        try:
            if found := probe():
                return found
        except CommandFailed as error:
            failure = error
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout_s:g} s for {what}") from failure
        time.sleep(pause_s)
        pause_s = min(1.0, pause_s * 1.5)


class Kube:
    """Talks to the cluster of one kubeconfig, and never to the user's current one."""

    def __init__(self, kubeconfig: Path, scratch: Path) -> None:
        self.kubeconfig = kubeconfig
        self.scratch = scratch

    @property
    def env(self) -> dict[str, str]:
        """An environment for programs that should use this cluster."""
        ours = {"KUBECONFIG": str(self.kubeconfig), "KUBECACHEDIR": str(self.scratch / "kubectl")}
        ambient = ("HELM_", "KUBERNETES_")
        return {k: v for k, v in os.environ.items() if not k.startswith(ambient)} | ours

    def kubectl(self, *arguments: str | Path, stdin: str = "") -> str:
        return run(tools.program("kubectl"), *arguments, stdin=stdin, env=self.env)

    def helm(self, *arguments: str | Path) -> str:
        return run(tools.program("helm"), *arguments, env=self.env)

    def apply(self, *manifests: Mapping[str, Any] | Path) -> None:
        for manifest in manifests:
            if isinstance(manifest, Path):
                self.kubectl("apply", "--filename", manifest)
            else:
                self.kubectl("apply", "--filename=-", stdin=json.dumps(manifest))

    def get(self, kind: str, name: str, namespace: str = "default") -> dict[str, Any]:
        found: dict[str, Any] = json.loads(
            self.kubectl("get", kind, name, "--namespace", namespace, "--output=json")
        )
        return found

    def items(self, kind: str, namespace: str = "default", labels: str = "") -> list[Any]:
        listing = self.kubectl("get", kind, "-n", namespace, "--selector", labels, "--output=json")
        return list(json.loads(listing)["items"])

    def patch(
        self, kind: str, name: str, changes: Mapping[str, Any], namespace: str = "default"
    ) -> None:
        self.kubectl(
            "patch", kind, name, "-n", namespace, "--type=merge", "-p", json.dumps(changes)
        )
