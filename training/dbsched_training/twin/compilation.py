"""Tells when the core is compiled, as against loaded from an earlier run."""

from collections.abc import Callable

from numba.core import event


def on_compile(call: Callable[[], None]) -> None:
    """From now on, before each function is compiled."""

    class Listener(event.Listener):  # type: ignore[misc]
        def on_start(self, _: event.Event) -> None:
            call()

        def on_end(self, _: event.Event) -> None:
            pass

    event.register("numba:compile", Listener())
