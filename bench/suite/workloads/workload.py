"""What a workload provides: a server, a way to open sessions with it, and operations."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from random import Random
from typing import Any, NamedTuple

from dbsched_api.classes import WorkClass
from testbed.cgroups import Pod
from testbed.harness import Testbed

Request = tuple[Any, ...]
"""Such as a statement and its parameters."""
Session = Callable[..., Awaitable[object]]
"""One connection. `await session(*request)` returns with the whole answer, or raises."""


class Operation(NamedTuple):
    work_class: WorkClass
    request: Callable[[Random], Request]
    """The same seed gives the same request."""
    user: str = "app"


@dataclass(frozen=True)
class Address(ABC):
    url: str
    """For a database, one with which a peer's script can log in and see every session."""

    @abstractmethod
    def sessions(self, user: str, count: int) -> AbstractAsyncContextManager[list[Session]]:
        """A pool, of which any session can serve any of this server's operations.

        It stays open for all of a scenario's runs, and every request is left to finish.
        """


class Server(ABC):
    """Started in the pod, with its data, until the testbed closes."""

    work_class: WorkClass
    dialect = ""
    """For a peer that looks inside it: postgresql, mysql, mariadb or milvus."""
    address: Address

    @abstractmethod
    def __init__(self, bed: Testbed, pod: Pod) -> None: ...

    def entry(self) -> dict[str, Any]:
        """What its entry in the policy needs, beyond what `Testbed.entry` gives."""
        return {}

    def tidy(self) -> None:  # noqa: B027
        """Give the next run like data. The sessions are open, and idle."""
