"""Runs the reconciler's passes and its mirrors, each on a thread of its own."""

import logging
import threading
import time

from dbsched_operator.kube.client import ApiError
from dbsched_operator.reconciler import Reconciler

log = logging.getLogger(__name__)

PERIOD_S = 1.0
STUCK_S = 600.0
"""Longer than a pass in which every request times out."""


class Loop:
    def __init__(self, reconciler: Reconciler) -> None:
        self._reconciler = reconciler
        self._woken, self._stopped = threading.Event(), threading.Event()
        self._turned_s = time.monotonic()
        self._threads = [
            threading.Thread(target=run, args=(self._stopped,), daemon=True)
            for run in (self._run, *(mirror.run for mirror in reconciler.cluster.mirrors))
        ]

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    def wake(self) -> None:
        self._woken.set()

    def stop(self) -> None:
        """There is nothing to finish: any pass may be cut short and made again."""
        self._stopped.set()

    def trouble(self) -> str | None:
        """What a restart would cure. An API server that is away is not among that."""
        if not all(thread.is_alive() for thread in self._threads):
            return "a thread has died"
        return "a pass is stuck" if time.monotonic() - self._turned_s > STUCK_S else None

    def _run(self, stopped: threading.Event) -> None:
        while not stopped.is_set():
            self._woken.clear()
            try:
                if self._reconciler.run_once():
                    self.wake()
            except ApiError as error:
                log.warning("cannot read the policies", extra={"cause": str(error)})
            self._turned_s = time.monotonic()
            self._woken.wait(PERIOD_S)
