"""What the agent must know to carry on if it restarts while the API server is away.

That is the stable revision, its pods, its model and the off switches. Candidates are left out,
since nobody could be judging them, and so are Secrets.
"""

import logging
from collections.abc import Collection
from dataclasses import replace
from typing import Literal

from pydantic import BaseModel, ValidationError

from dbsched_agent.inputs.source import Inputs
from dbsched_agent.pods import PodInfo
from dbsched_agent.registry import entry_for
from dbsched_agent.state import StateDir, write_whole
from dbsched_api import labels
from dbsched_api.bundle import digest_of
from dbsched_api.schedule import ScheduleSpec, TeamDatabase

log = logging.getLogger(__name__)


class Remembered(BaseModel):
    version: Literal[1] = 1
    spec: ScheduleSpec | None = None
    pods: tuple[PodInfo, ...] = ()
    latches: frozenset[str] = frozenset()
    node_off: bool = False


class LastStable:
    def __init__(self, state: StateDir) -> None:
        self._file, self._models = state.last_stable, state.models
        self.remembered = Remembered()
        try:
            self.remembered = Remembered.model_validate_json(self._file.read_bytes())
        except FileNotFoundError:
            pass
        except (OSError, ValidationError):
            log.warning("%s is unreadable, so only the API server can say what to run", self._file)

    def remember(self, inputs: Inputs) -> None:
        spec = inputs.spec
        stable = spec.whole_stable if spec else None
        # Annotations can hold a pod's whole manifest, passwords included.
        pods = tuple(
            replace(
                pod,
                annotations={labels.OFF: "true"} if labels.is_off(dict(pod.annotations)) else {},
            )
            for pod in inputs.pods
            if stable and entry_for(stable, pod)
        )
        remembered = Remembered(
            spec=spec and _without_trials(spec),
            pods=pods,
            latches=inputs.stops,
            node_off=inputs.node_off,
        )
        if remembered == self.remembered:
            return
        self.remembered = remembered
        try:
            # If the disk is full, knowing nothing is safe and knowing what is out of date is not.
            self._file.unlink(missing_ok=True)
            write_whole(self._file, remembered.model_dump_json().encode())
        except OSError as error:
            log.warning("cannot write %s: %s", self._file, error.strerror)

    def bundle(self, digest: str) -> bytes | None:
        try:
            content = (self._models / digest).read_bytes()
        except OSError:
            return None
        return content if digest_of(content) == digest else None

    def keep_bundle(self, content: bytes, in_use: Collection[str]) -> None:
        try:
            self._models.mkdir(exist_ok=True)
            for path in self._models.iterdir():
                if path.name not in in_use:
                    path.unlink()
            write_whole(self._models / digest_of(content), content)
        except OSError as error:
            log.warning("cannot write to %s: %s", self._models, error.strerror)


def _without_trials(spec: ScheduleSpec) -> ScheduleSpec:
    stable = tuple(TeamDatabase(stable=each.stable) for each in spec.team_databases)
    teams = spec.teams and spec.teams.model_copy(update={"databases": stable})
    return spec.model_copy(update={"candidate": None, "measure_gain": None, "teams": teams})
