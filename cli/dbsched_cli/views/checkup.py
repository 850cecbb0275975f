"""What `dbsched doctor` prints."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby
from textwrap import indent

from rich.console import Group, RenderableType

from dbsched_cli.checkup.facts import Level, Note
from dbsched_cli.checkup.nodes import DatabaseSupport, NodeSupport
from dbsched_cli.errors import listed
from dbsched_cli.suggestions import Suggestion
from dbsched_cli.terminal import heading, table, text
from dbsched_cli.units import count

_STYLES = {Level.OK: "green", Level.WARNING: "yellow", Level.ERROR: "bold red"}
_NAMED = 3


def render(
    notes: Sequence[Note],
    nodes: Sequence[NodeSupport],
    databases: Sequence[DatabaseSupport],
    suggestions: Sequence[Suggestion],
) -> RenderableType:
    """What is wrong comes last, next to the prompt."""
    parts: list[RenderableType] = []
    if nodes:
        rows = (
            (
                listed(row.nodes, _NAMED),
                row.version,
                ", ".join(map("=".join, row.capabilities.items())),
            )
            for row in nodes
        )
        parts += [heading("Nodes"), table(("NAME", "AGENT", "SUPPORTS"), rows)]
    if databases:
        seen = (
            (row.database, row.engine, pods, row.role, row.sees, row.latency)
            for row in databases
            for pods in [listed(row.names, _NAMED, row.pods)]
        )
        columns = ("NAME", "ENGINE", "PODS", "ROLE", "SEES", "LATENCY")
        parts += [heading("Databases"), table(columns, seen)]
    for owner, own in groupby(suggestions, lambda each: each.owner):
        parts.append(heading(f"Suggestions for {owner}"))
        parts += (text(f"{each.why}\n{indent(each.lines, '    ')}".rstrip()) for each in own)

    alike: dict[tuple[Level, str, str, str], list[str]] = defaultdict(list)
    for note in sorted(notes, key=lambda note: -list(Level).index(note.level)):
        apart = note.subject if note.level is Level.OK else ""
        alike[note.level, note.reason, note.message, apart].append(note.subject)
    checks = (
        (text(level, _STYLES[level]), reason, listed(subjects, _NAMED), message)
        for (level, reason, message, _), subjects in alike.items()
    )
    errors, warnings = (
        count(sum(row[0] is level for row in alike), level)
        for level in (Level.ERROR, Level.WARNING)
    )
    return Group(
        *parts,
        heading("Checks"),
        table(("RESULT", "CHECK", "SUBJECT", "DETAIL"), checks),
        text(f"\n{errors}, {warnings}."),
    )
