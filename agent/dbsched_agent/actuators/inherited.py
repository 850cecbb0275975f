"""Finds threads that were born with a setting of ours, and takes it off them.

Priority and affinity pass to forks and to new threads, which no journal can name in advance. So it
names each container in which we changed a thread, and the values that we used there.
"""

import math
from dataclasses import dataclass, field

from dbsched_agent.actuators import attributes
from dbsched_agent.actuators.journal import Journal
from dbsched_agent.actuators.kernel import Birth, Kernel, OutOfSight
from dbsched_agent.actuators.records import ContainerRecord, Mark, ThreadRecord, Value
from dbsched_agent.actuators.report import Change, Knob, Refusal, Report, Undo
from dbsched_agent.linux import cgroupfs, procfs

SWEPT_PER_TICK = 2000
LINGER_S = 1.0
"""A fork that began before the last lift may end after it."""
MAX_PASSES = 16


@dataclass(slots=True)
class _Family:
    """What is remembered of a container between sweeps. After a crash it starts empty."""

    seen: set[int] = field(default_factory=set)
    """A thread inherits only at birth, so one look at each is enough."""
    kin: dict[int, float] = field(default_factory=dict)
    """By pid, when a process was last known to have a thread with a setting of ours."""
    swept_s: float = -math.inf


class InheritedSettings:
    def __init__(self, journal: Journal, kernel: Kernel) -> None:
        self._journal, self._kernel = journal, kernel
        self._containers = journal.containers
        self._families = {key: _Family() for key in self._containers.records}

    def expect(self, container: ContainerRecord, thread: ThreadRecord) -> None:
        """Journal the values that a thread is about to pass through, and may pass on."""
        container = self._containers.records.get(container.key, container)
        old, new = thread.written
        values = [new]
        if thread.knob is Knob.PRIORITY:
            values += [attributes.between(old, new), attributes.between(new, thread.baseline)]
        known = {mark[:3] for mark in container.marks}
        marks = tuple(
            Mark(thread.knob, value, thread.baseline, self._kernel.now_ticks())
            for value in dict.fromkeys(values)
            if value != thread.baseline and (thread.knob, value, thread.baseline) not in known
        )
        self._containers.put(container._replace(marks=container.marks + marks))
        self._families.setdefault(container.key, _Family())

    def relate(self, thread: ThreadRecord, now_s: float, alive: bool = True) -> None:
        """Note a thread that is dealt with by name, so that it is not taken for an heir."""
        if family := self._families.get(thread.container):
            family.kin[thread.pid] = now_s
            (family.seen.add if alive else family.seen.discard)(thread.tid)

    def patrol(self, now_s: float, report: Report, last: bool = False) -> None:
        """Sweep the containers whose turn it is, and forget those in which nothing is left."""
        if not self._families:
            return
        changed: dict[str, dict[int, float]] = {}
        for thread in self._journal.threads.records.values():
            changed.setdefault(thread.container, {})[thread.pid] = now_s
        budget = math.inf if last else SWEPT_PER_TICK
        for key, family in sorted(self._families.items(), key=lambda each: each[1].swept_s):
            if budget <= 0:
                break
            clean = self.sweep(key, now_s, report)
            budget -= len(family.seen)
            if clean:
                lately = {p: s for p, s in family.kin.items() if now_s - s < LINGER_S and not last}
                family.kin = lately | changed.get(key, {})
                if not family.kin:
                    self._forget(key)

    def sweep(self, key: str, now_s: float, report: Report) -> bool:
        """True if no heir is left in the container."""
        container, family = self._containers.records.get(key), self._families.get(key)
        if container is None or family is None:
            return True
        family.swept_s = now_s
        try:
            if not self.present(container):
                self._forget(key)
                return True
            # An heir can fork while we are on our way to it.
            for _ in range(MAX_PASSES):
                if not self._pass(container, family, report):
                    return True
        except OSError as error:
            report.refuse(Refusal(container.pod_uid, Knob.PRIORITY, key, str(error)))
        return False

    def present(self, container: ContainerRecord) -> bool:
        """Whether it is still there. Raises `OutOfSight` if its threads are beyond our reach."""
        exists = self._kernel.exists(container.thread_list, container.identity)
        if exists and container.pid_namespace != self._kernel.pid_namespace:
            raise OutOfSight("its threads were changed from another PID namespace")
        return exists

    def _forget(self, key: str) -> None:
        self._containers.drop(key)
        self._families.pop(key, None)

    def _pass(self, container: ContainerRecord, family: _Family, report: Report) -> bool:
        """Look at the threads not seen before. True if any was an heir."""
        tids = set(map(int, cgroupfs.list_threads(container.thread_list).split())) - {0}
        undoings = []
        if unseen := tids - family.seen:
            container = _as_shown(container)
        for birth, tid, found in sorted(self._suspects(container, unseen)):
            if inherited := self._inherited(container, family, birth, tid, found):
                family.kin[birth.pid] = family.swept_s
                undoings += [(tid, knob, found[knob], to) for knob, to in inherited.items()]
        # The youngest first, and affinity before priority: a crash must not lose the trail.
        for tid, knob, old, new in reversed(undoings):
            try:
                attributes.move(self._kernel, tid, knob, old, new)
            except procfs.GONE:
                continue
            values = attributes.spell(knob, old), attributes.spell(knob, new)
            report.changes.append(
                Change(container.pod_uid, knob, str(tid), *values, Undo.INHERITED)
            )
        family.seen = tids
        return bool(undoings)

    def _suspects(
        self, container: ContainerRecord, tids: set[int]
    ) -> list[tuple[Birth, int, dict[Knob, Value]]]:
        """Those that hold a value like one of ours."""
        suspects = []
        confined = any(mark.knob is Knob.AFFINITY for mark in container.marks)
        values = {(mark.knob, mark.value) for mark in container.marks}
        for tid in tids:
            try:
                found = {Knob.PRIORITY: self._kernel.priority(tid)}
                if confined:
                    found[Knob.AFFINITY] = self._kernel.affinity(tid)
                if found[Knob.PRIORITY][0] != attributes.OTHER or values & found.items():
                    suspects.append((self._kernel.birth(tid), tid, found))
            except procfs.GONE:
                continue
        return suspects

    def _inherited(
        self,
        container: ContainerRecord,
        family: _Family,
        birth: Birth,
        tid: int,
        found: dict[Knob, Value],
    ) -> dict[Knob, Value]:
        """What a thread has from us, and what it would have without."""
        marks = [mark for mark in container.marks if mark.since_ticks <= birth.start_ticks]
        exact = {m.knob: m for m in reversed(marks) if m.value == found.get(m.knob)}
        policy, nice = found[Knob.PRIORITY]
        if not family.kin.keys() & {birth.pid, birth.parent_pid}:
            # An orphan has no lineage, so only a value that nobody else would choose gives it away.
            mark = exact.get(Knob.PRIORITY)
            elder = birth.parent_pid if tid == birth.pid else birth.pid
            if not (mark and _is_signed(mark)) or self._holds(elder, mark.value):
                return {}
        inherited = {knob: exact[knob].baseline for knob in found if knob in exact}
        if Knob.PRIORITY not in inherited:
            # It may have added to the nice that it was born with.
            for mark in filter(_is_signed, marks):
                if mark.value[0] == policy and mark.value[1] < nice:
                    own_nice = mark.baseline[1] + nice - mark.value[1]
                    return {Knob.PRIORITY: (attributes.OTHER, own_nice)} | inherited
        return inherited

    def _holds(self, tid: int, value: Value) -> bool:
        try:
            return tid > 0 and self._kernel.priority(tid) == value
        except procfs.GONE:
            return False


def _as_shown(container: ContainerRecord) -> ContainerRecord:
    """Its marks as they would look now: the kernel shows an affinity only through the cpuset."""
    if all(mark.knob is Knob.PRIORITY for mark in container.marks):
        return container
    allowed = cgroupfs.parse_cpus(cgroupfs.read_setting(container.effective_cpus))
    marks = (
        mark._replace(
            value=attributes.within(mark.value, allowed) or allowed,
            baseline=attributes.settable(mark.baseline, allowed),
        )
        if mark.knob is Knob.AFFINITY
        else mark
        for mark in container.marks
    )
    return container._replace(marks=tuple(marks))


def _is_signed(mark: Mark) -> bool:
    """A whole demotion, as against a raise, an affinity or a state between two calls."""
    return (
        mark.knob is Knob.PRIORITY
        and mark.value[0] != attributes.OTHER
        and mark.value[1] != mark.baseline[1]
    )
