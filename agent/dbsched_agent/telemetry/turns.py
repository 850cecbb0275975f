"""Keeps the windows of each switchback that has the kernel alone as one arm, for `report`."""

import logging

from dbsched_agent.result import TickResult
from dbsched_agent.state import StateDir
from dbsched_agent.telemetry.archive import Archive
from dbsched_api.gain import Turn
from dbsched_api.schedule_status import TEAMS, Window

log = logging.getLogger(__name__)

ARCHIVE_BYTES = 1 << 20
ARCHIVE_AGE_S = 90 * 24 * 3600.0
"""A first rollout's canary may be the only measurement that there ever is."""


class Turns:
    def __init__(self, state: StateDir) -> None:
        self.archive = Archive(state.turns, ARCHIVE_BYTES, ARCHIVE_AGE_S)

    def add(self, window: Window, last: TickResult) -> None:
        """`last` is the window's last tick."""
        switchback = last.trial and last.trial.switchback
        if not (switchback and (revision := last.against_kernel)):
            return
        # The teams are enforced in both arms, so their row shows no gain.
        rows = tuple(row for row in window.databases if row.database != TEAMS)
        window = window.model_copy(update={"databases": rows})
        turn = Turn(revision=revision, period_s=switchback.period_s, window=window)
        line = turn.model_dump_json(by_alias=True, exclude_none=True)
        try:
            self.archive.append(f"{line}\n".encode(), last.time_s)
        except OSError as error:
            log.warning("a window of the switchback is lost: %s", error)
