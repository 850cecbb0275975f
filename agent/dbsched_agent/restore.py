"""Undoing from the journal alone: at start, in the supervisor and for `dbsched restore`."""

import logging
import sys
import time
from pathlib import Path

from dbsched_agent import logs
from dbsched_agent.actuators import actuator
from dbsched_agent.actuators.audit import Audit
from dbsched_agent.actuators.journal import JournalBusy
from dbsched_agent.actuators.report import Report
from dbsched_agent.state import StateDir

log = logging.getLogger(__name__)

PATIENCE_S = 3.0
"""A live agent sees the off switch within a tick. One that has not let go by now is stuck."""


def from_journal(state: StateDir) -> Report:
    """Restore and audit, waiting a little for whoever else holds the journal."""
    deadline_s = time.monotonic() + PATIENCE_S
    while True:
        try:
            return attempt(state, force=time.monotonic() > deadline_s)
        except JournalBusy:
            time.sleep(0.05)


def attempt(state: StateDir, force: bool) -> Report:
    """Without `force`, raises `JournalBusy` beside whoever else holds the journal."""
    report = actuator.restore(state.path, force)
    Audit().record(report, revision=None)
    for refusal in report.refusals:
        log.error("could not restore", extra=refusal._asdict())
    if report.journal_fault:
        log.warning("%s", report.journal_fault)
    return report


if __name__ == "__main__":
    logs.configure()
    sys.exit(bool(from_journal(StateDir(Path(sys.argv[1]))).refusals))
