"""Waiting for signals that the caller has blocked."""

import signal
from collections.abc import Collection


def arrives(signals: Collection[int], within_s: float) -> bool:
    # If the process is suspended until after the time is up, Python 3.11 returns garbage for None.
    taken = signal.sigtimedwait(signals, within_s)
    return taken is not None and taken.si_signo in signals
