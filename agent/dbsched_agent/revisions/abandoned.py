"""The trials that this node has given up. It never takes one up again, not after a restart."""

import logging
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from dbsched_agent.state import write_whole
from dbsched_api.schedule_status import Abandoned

log = logging.getLogger(__name__)


class _Stored(BaseModel):
    version: Literal[1] = 1
    abandoned: Abandoned | None = None
    teams: dict[str, Abandoned] = {}


class AbandonedTrials:
    def __init__(self, file: Path) -> None:
        self._file, stored = file, _Stored()
        try:
            stored = _Stored.model_validate_json(file.read_bytes())
        except FileNotFoundError:
            pass
        except (OSError, ValidationError):
            log.warning("%s is unreadable, so an abandoned trial may be taken up again", file)
        self.of_policy = stored.abandoned
        self.of_teams: Mapping[str, Abandoned] = stored.teams
        """By entry. Like the policy's, each is the last."""

    def __contains__(self, trial: str) -> bool:
        known = (self.of_policy, *self.of_teams.values())
        return any(each and each.trial == trial for each in known)

    def add(self, trial: str, message: str, entry: str | None = None) -> None:
        """`entry` names the ScheduledDatabase, unless the trial is the policy's."""
        if entry is None:
            self.of_policy = Abandoned(trial=trial, message=message)
        else:
            self.of_teams = {**self.of_teams, entry: Abandoned(trial=trial, message=message)}
        stored = _Stored(abandoned=self.of_policy, teams=dict(self.of_teams))
        try:
            write_whole(self._file, stored.model_dump_json().encode())
        except OSError as error:
            log.warning("cannot write %s: %s", self._file, error.strerror)

    def keep_teams(self, entries: Collection[str]) -> None:
        self.of_teams = {name: each for name, each in self.of_teams.items() if name in entries}
