"""How an agent is started."""

from dataclasses import dataclass
from pathlib import Path


class CannotStart(Exception):
    """The message names the cause."""


@dataclass(frozen=True)
class Files:
    policy: Path
    pods: Path
    secrets: Path | None


@dataclass(frozen=True)
class Cluster:
    namespace: str
    account_dir: Path


@dataclass(frozen=True)
class Options:
    source: Files | Cluster
    node: str
    state_dir: Path
    host: str | None
    """None is every address."""
    port: int
    private_port: int | None
    """On loopback, for what names users and statements."""
    cgroup_root: Path
    shadow_only: bool
    supervised: bool
    """Someone else runs the supervisor."""
    hang_s: int
