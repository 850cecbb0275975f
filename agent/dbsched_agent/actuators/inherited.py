"""Finds threads that were born with a setting of ours, and takes it off them.

Priority and affinity pass to forks and to new threads, which no journal can name in advance. So it
names each container in which we changed a thread, and the values that we used there.
"""

import math
from contextlib import suppress
from dataclasses import dataclass, field

from dbsched_agent.actuators.journal import Journal
from dbsched_agent.actuators.records import ContainerRecord, Mark, ThreadRecord
from dbsched_agent.actuators.report import Change, Knob, Report, Undo
from dbsched_agent.actuators.thread_knobs import OTHER, THREAD_KNOBS, Nices
from dbsched_agent.linux import cgroupfs, procfs
from dbsched_agent.linux.kernel import Birth, Kernel, NotVisible, Value

SWEPT_PER_TICK = 2000
LINGER_S = 1.0
"""A fork that began before the last lift may end after it."""
MAX_PASSES = 16


@dataclass(slots=True)
class _SweepState:
    """What is remembered of a container between sweeps. After a crash it starts empty."""

    seen: set[int] = field(default_factory=set)
    """A thread inherits only at birth, so one look at each is enough."""
    pids: dict[int, float] = field(default_factory=dict)
    """When each process was last known to have a thread with a setting of ours."""
    swept_s: float = -math.inf


class InheritedSettings:
    def __init__(self, journal: Journal, kernel: Kernel) -> None:
        self._journal, self._kernel = journal, kernel
        self._containers = journal.containers
        self._states = {key: _SweepState() for key in self._containers.records}
        for thread in journal.threads.records.values():
            self.note_thread(thread, 0.0)

    def expect(self, container: ContainerRecord, step: ThreadRecord, own: Nices) -> None:
        """Journal the values that a thread is about to pass through, and may pass on."""
        container = self._containers.records.get(container.key, container)
        known = {mark[:3] for mark in container.marks}
        marks = tuple(
            Mark(step.knob, value, baseline, self._kernel.now_ticks())
            for value, baseline in dict.fromkeys(THREAD_KNOBS[step.knob].inheritable(step, own))
            if value != baseline and (step.knob, value, baseline) not in known
        )
        nices = tuple(sorted({*container.own_nices, *own}))
        self._containers.put(container._replace(marks=container.marks + marks, own_nices=nices))
        self._states.setdefault(container.key, _SweepState())

    def note_thread(self, thread: ThreadRecord, now_s: float, alive: bool = True) -> None:
        """A thread that we change ourselves is not swept, but its process's children are."""
        if state := self._states.get(thread.container):
            state.pids[thread.pid] = now_s
            (state.seen.add if alive else state.seen.discard)(thread.tid)

    def sweep_due(self, report: Report, last: bool = False) -> None:
        """Sweep the containers whose turn it is, and forget those in which nothing is left."""
        if not self._states:
            return
        now_s = report.now_s
        changed: dict[str, dict[int, float]] = {}
        for thread in self._journal.threads.records.values():
            changed.setdefault(thread.container, {})[thread.pid] = now_s
        budget = math.inf if last else SWEPT_PER_TICK
        for key, state in sorted(self._states.items(), key=lambda each: each[1].swept_s):
            if budget <= 0:
                break
            clean = self.sweep(key, report)
            budget -= len(state.seen)
            if clean:
                lately = {p: s for p, s in state.pids.items() if now_s - s < LINGER_S and not last}
                state.pids = lately | changed.get(key, {})
                if not state.pids:
                    self._forget(key)

    def sweep(self, key: str, report: Report) -> bool:
        """True if no thread in the container is left with an inherited setting."""
        container, state = self._containers.records.get(key), self._states.get(key)
        if container is None or state is None:
            return True
        state.swept_s = report.now_s
        try:
            if not self.check_visible(container):
                self._forget(key)
                return True
            # Such a thread can fork while we are on our way to it.
            for _ in range(MAX_PASSES):
                if not self._pass(container, state, report):
                    return True
        except OSError as error:
            report.refuse(container.pod_uid, Knob.PRIORITY, key, str(error))
        return False

    def check_visible(self, container: ContainerRecord) -> bool:
        """Whether it is still there. Raises `NotVisible` if its threads are beyond our reach."""
        exists = self._kernel.exists(container.thread_list, container.identity)
        if exists and container.pid_namespace != self._kernel.pid_namespace:
            raise NotVisible("its threads were changed from another PID namespace")
        return exists

    def _forget(self, key: str) -> None:
        self._containers.drop(key)
        self._states.pop(key, None)

    def _pass(self, container: ContainerRecord, state: _SweepState, report: Report) -> bool:
        """Look at the threads not seen before. True if any had inherited a setting."""
        tids = set(map(int, cgroupfs.list_threads(container.thread_list).split())) - {0}
        undoings = []
        marked = {Knob.PRIORITY, *(mark.knob for mark in container.marks)}
        knobs = {name: knob for name, knob in THREAD_KNOBS.items() if name in marked}
        if unseen := tids - state.seen:
            for knob in knobs.values():
                container = knob.as_read(container)
        values, suspects = {mark[:2] for mark in container.marks}, []
        for tid in unseen:
            with suppress(*procfs.GONE):
                found = {name: knob.read(self._kernel, tid) for name, knob in knobs.items()}
                if found[Knob.PRIORITY][0] != OTHER or values & found.items():
                    suspects.append((self._kernel.birth(tid), tid, found))
        for birth, tid, found in sorted(suspects):
            if inherited := self._inherited(container, state, birth, tid, found):
                state.pids[birth.pid] = state.swept_s
                undoings += [(tid, name, found[name], to) for name, to in inherited.items()]
        # The youngest first, and affinity before priority: a crash must not lose the trail.
        for tid, name, old, new in reversed(undoings):
            with suppress(*procfs.GONE):
                knobs[name].write(self._kernel, tid, old, new)
                texts = knobs[name].format(old), knobs[name].format(new)
                report.changes.append(
                    Change(container.pod_uid, name, str(tid), *texts, Undo.INHERITED)
                )
        state.seen = tids
        return bool(undoings)

    def _inherited(
        self,
        container: ContainerRecord,
        state: _SweepState,
        birth: Birth,
        tid: int,
        found: dict[Knob, Value],
    ) -> dict[Knob, Value]:
        """What a thread has from us, and what it would have without."""
        marks = [mark for mark in container.marks if mark.since_ticks <= birth.start_ticks]
        exact = {m.knob: m for m in reversed(marks) if m.value == found.get(m.knob)}
        policy, nice = found[Knob.PRIORITY]
        if not state.pids.keys() & {birth.pid, birth.parent_pid}:
            # An orphan's parent is unknown, so only a value that nobody else would choose counts.
            mark = exact.get(Knob.PRIORITY)
            parent = birth.parent_pid if tid == birth.pid else birth.pid
            if not (mark and _is_distinctive(mark)) or self._holds(parent, mark.value):
                return {}
        inherited = {knob: exact[knob].baseline for knob in found if knob in exact}
        if Knob.PRIORITY not in inherited:
            # It may have added to the nice that it was born with.
            for mark in filter(_is_distinctive, marks):
                if mark.value[0] == policy and mark.value[1] < nice:
                    own_nice = mark.baseline[1] + nice - mark.value[1]
                    return {Knob.PRIORITY: (OTHER, own_nice)} | inherited
        return inherited

    def _holds(self, tid: int, value: Value) -> bool:
        try:
            return tid > 0 and self._kernel.priority(tid) == value
        except procfs.GONE:
            return False


def _is_distinctive(mark: Mark) -> bool:
    """A whole demotion, as against a raise, an affinity or a state between two calls."""
    return (
        mark.knob is Knob.PRIORITY and mark.value[0] != OTHER and mark.value[1] != mark.baseline[1]
    )
