"""Prints for people. Whatever came from the cluster stays text: no markup, no escape codes."""

import json
import re
from collections.abc import Iterable, Sequence
from typing import Any

import typer
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_PIPED_WIDTH = 10_000
"""What goes to a pipe is not wrapped, so that grep finds whole lines."""

Cell = str | Text | None


def text(words: str, style: str = "") -> Text:
    return Text(_CONTROL.sub("\ufffd", words), style)


def _cell(cell: Cell) -> Text:
    return cell if isinstance(cell, Text) else text(cell or "-")


def table(columns: Sequence[str], rows: Iterable[Sequence[Cell]]) -> Table:
    """As kubectl prints one. A column whose name starts with > is aligned to the right."""
    made = Table(box=None, pad_edge=False, header_style="bold")
    for column in columns:
        right = column.startswith(">")
        made.add_column(column.lstrip(">"), justify="right" if right else "left", overflow="fold")
    for row in rows:
        made.add_row(*map(_cell, row))
    return made


def facts(rows: Iterable[tuple[str, Cell]]) -> Table:
    """Labels and their values, less those that have none."""
    made = Table.grid(padding=(0, 2))
    made.add_column(style="bold", no_wrap=True)
    made.add_column(overflow="fold")
    for label, value in rows:
        if value:
            made.add_row(text(label), _cell(value))
    return made


def heading(words: str) -> Text:
    return text(f"\n{words}", "bold underline")


def console() -> Console:
    made = Console(markup=False, highlight=False, emoji=False)
    if not made.is_terminal:
        made.width = _PIPED_WIDTH
    return made


def show(renderable: RenderableType) -> None:
    screen = console()
    with screen.capture() as captured:
        screen.print(renderable)
    typer.echo(re.sub(" +$", "", captured.get(), flags=re.MULTILINE), nl=False, color=True)


def say(words: str, *, err: bool = False) -> None:
    typer.echo(text(words).plain, err=err)


def show_json(data: Any, *, indent: int | None = 2) -> None:
    typer.echo(json.dumps(data, indent=indent))
