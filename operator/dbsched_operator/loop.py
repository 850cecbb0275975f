"""Runs the reconciler's passes, on a thread of their own."""

import logging
import threading
import time

from dbsched_api.kube.client import ApiError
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
        self._thread = threading.Thread(target=self._run, daemon=True)

    def start(self) -> None:
        self._thread.start()

    def wake(self) -> None:
        self._woken.set()

    def stop(self) -> None:
        """There is nothing to finish: any pass may be cut short and made again."""
        self._stopped.set()

    def trouble(self) -> str | None:
        """What a restart would cure. An API server that is away is not among that."""
        if not self._thread.is_alive():
            return "the loop has died"
        return "a pass is stuck" if time.monotonic() - self._turned_s > STUCK_S else None

    def _run(self) -> None:
        policies = self._reconciler.policies.informer
        while not self._stopped.is_set():
            self._woken.clear()
            try:
                more = self._reconciler.run_once()
                wait_s = 0 if more else min(PERIOD_S, policies.relist_at_s - time.monotonic())
            except ApiError as error:
                log.warning("cannot read the cluster", extra={"cause": str(error)})
                wait_s = PERIOD_S
            self._turned_s = time.monotonic()
            self._woken.wait(wait_s)
