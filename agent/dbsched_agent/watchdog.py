"""Sees to it that settings are undone when the loop cannot undo them itself.

A thread takes the stop signals and watches the loop's heartbeat. A stuck thread cannot be stopped,
so the watchdog replaces the whole process, which keeps its pid and needs nobody to restart it.
What takes its place begins, like every agent, by restoring from the journal.
"""

import faulthandler
import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Sequence

from dbsched_agent.linux.signals import arrives

log = logging.getLogger(__name__)

STOP_S = 6.0
"""How long the loop has to stop. The rest of the promised ten seconds is for doing it ourselves."""
START_S = 120
"""How long the first tick may take to come: on a busy node, imports alone take many seconds."""
FROZEN_S = 60.0
"""Native code that hangs holding the GIL stops this thread too. Then the process just ends."""


class Watchdog:
    def __init__(self, hang_s: int, restart: Sequence[str], restore: Sequence[str]) -> None:
        """`restart` and `restore` are arguments to this interpreter, with its name first."""
        self.on_stop: Callable[[], object] = lambda: None
        """Called from the watchdog's thread, after `stopping` is set."""
        self.stopping = False
        self._hang_s, self._restart, self._restore = hang_s, restart, restore
        self._left_s = START_S

    def start(self) -> None:
        """Call before any other thread exists: each inherits the signal mask."""
        signals = {signal.SIGTERM, signal.SIGINT}
        if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # As it is under nohup.
            signals.add(signal.SIGHUP)
        signal.pthread_sigmask(signal.SIG_BLOCK, signals)
        threading.Thread(target=self._watch, args=[signals], name="watchdog", daemon=True).start()

    def beat(self) -> None:
        self._left_s = self._hang_s

    def _watch(self, signals: set[signal.Signals]) -> None:
        # Counting our own waits, not the clock, forgives a process that was suspended as a whole.
        armed_s = -FROZEN_S
        while not arrives(signals, 1.0):
            if time.monotonic() - armed_s > FROZEN_S / 4:
                faulthandler.dump_traceback_later(FROZEN_S, exit=True)
                armed_s = time.monotonic()
            self._left_s -= 1
            if self._left_s < 0:
                _replace_process("the loop hangs; restarting to restore", self._restart)
        self.stopping = True
        self.on_stop()
        time.sleep(STOP_S)
        _replace_process("the loop did not stop; restoring from the journal", self._restore)


def _replace_process(why: str, arguments: Sequence[str]) -> None:
    def explain() -> None:
        log.error(why)
        faulthandler.dump_traceback()

    # The loop may be stuck on exactly this: a log that nobody reads.
    explaining = threading.Thread(target=explain, daemon=True)
    explaining.start()
    explaining.join(0.5)
    os.execv(sys.executable, list(arguments))
