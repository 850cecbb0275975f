"""What `dbsched explain` prints."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain

from rich.console import Group, RenderableType

from dbsched_api.database import team_of
from dbsched_api.live import Change, NodeState, PodState
from dbsched_cli.explanation import REASONS, against_rules, why_slow
from dbsched_cli.terminal import facts, heading, table, text
from dbsched_cli.views.node import lock_chains, pods, problems, statements

_CHANGES_SHOWN = 8
"""Of each knob."""


def render(pod: PodState, node: NodeState, changes: Sequence[Change]) -> RenderableType:
    state = f"enforced by {node.revision}" if pod.enforced else "only watched"
    entry = f"{pod.database} of policy {node.policy}"
    if team_of(pod.database):
        state = "enforced" if pod.enforced else state  # The node's revision is the policy's.
        entry = f"the ScheduledDatabase {pod.database}, under policy {node.policy}"
    return Group(
        facts(
            [
                ("Pod", f"{pod.pod} on {node.node}"),
                ("Database", f"{entry}: {pod.engine}"),
                ("Role", pod.role),
                ("QoS", pod.tier),
                ("CPU limit", f"{pod.limit_cores:g} cores" if pod.limit_cores else "none"),
                ("State", f"{state}: {pod.hands_off}" if pod.hands_off else state),
            ]
        ),
        heading("Now"),
        *map(text, why_slow(pod, node)),
        "",
        pods([pod]),
        *statements([pod], node.statement_sensor),
        *lock_chains(node, pod.pod),
        *_settings(pod),
        *_model(pod, node),
        *_changes(changes),
        *problems([p for p in node.problems if p.pod in (None, pod.pod) and p.reason != pod.limit]),
    )


def _why(reason: str) -> str:
    return f"{reason}: {REASONS[reason]}" if reason in REASONS else reason


def _settings(pod: PodState) -> Iterator[RenderableType]:
    yield heading("Settings in force" if pod.enforced else "Settings that Enforce would make")
    if not pod.settings:
        yield text("None: it has what the kernel alone gives it.")
        return
    yield table(
        ("KNOB", "TARGET", "KERNEL ALONE", "DBSCHED", "WHY"),
        ((s.knob, s.target, s.baseline, s.value, _why(s.reason)) for s in pod.settings),
    )


def _model(pod: PodState, node: NodeState) -> Iterator[RenderableType]:
    if sentences := against_rules(pod, node):
        yield heading("The model against rules" + ", if it were enforced" * (not pod.enforced))
        yield from map(text, sentences)


def _changes(changes: Sequence[Change]) -> Iterator[RenderableType]:
    yield heading("Latest changes")
    if not changes:
        yield text("None since its agent started.")
        return
    # Threads change often, and would crowd the weight's story out.
    knobs = {change.knob for change in changes}
    latest = ([c for c in changes if c.knob == knob][-_CHANGES_SHOWN:] for knob in sorted(knobs))
    yield table(
        ("TIME (UTC)", "TARGET", "CHANGE", "REVISION", "WHY"),
        (
            (
                f"{c.time:%b %d %H:%M:%S}",
                _target(c),
                c.summary or f"{c.knob}: {c.old} -> {c.new}",
                c.revision,
                _why(c.reason),
            )
            for c in sorted(chain(*latest), key=lambda change: change.time)
        ),
    )


def _target(change: Change) -> str:
    """The audit log has a thread's id or a cgroup's path."""
    if change.target.isdecimal():
        return f"host thread {change.target}"
    container = re.search("[0-9a-f]{64}", change.target)
    return f"container {container[0][:12]}" if container else "the pod"
