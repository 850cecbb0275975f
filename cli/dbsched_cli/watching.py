"""Shows something once, or again and again until Ctrl-C."""

import time
from collections.abc import Callable
from contextlib import nullcontext, suppress
from typing import Any, TypeVar

from rich.console import Group, RenderableType
from rich.live import Live

from dbsched_cli.errors import Failure
from dbsched_cli.options import Format
from dbsched_cli.terminal import console, say, show, show_json, text

T = TypeVar("T")


def present(
    gather: Callable[[], T],
    render: Callable[[T], RenderableType],
    as_json: Callable[[T], Any],
    output: Format,
    every_s: float | None,
) -> None:
    """A failure at the start ends the command. A later one is shown, and the watch goes on."""
    found = gather()
    if every_s is None:
        return show_json(as_json(found)) if output is Format.JSON else show(render(found))
    screen = console()
    redraws = output is Format.TEXT and screen.is_terminal
    live = Live(console=screen, auto_refresh=False, screen=True)
    failure: Failure | None = None
    printed: Any = None
    with suppress(KeyboardInterrupt), live if redraws else nullcontext():
        while True:
            if redraws:
                warning = [text(f"This is out of date: {failure}\n", "bold red")] if failure else []
                live.update(Group(*warning, render(found)), refresh=True)
            elif failure:
                say(f"warning: {failure}", err=True)
            elif (data := as_json(found)) != printed:
                printed = data
                if output is Format.JSON:
                    show_json(data, indent=None)
                else:
                    show(Group(render(found), ""))
            time.sleep(every_s)
            try:
                found, failure = gather(), None
            except Failure as error:
                failure = error
    return None
