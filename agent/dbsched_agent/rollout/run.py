"""One revision at work on this node, whether or not it is in force."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

from dbsched_agent.decider import Decider, Outcome
from dbsched_agent.models import RULES, Loaded
from dbsched_agent.node.pods import ManagedPod
from dbsched_agent.node.sensor import Sensor
from dbsched_agent.roster import Member
from dbsched_api.database import Database, Mode
from dbsched_api.revision import Resolved
from dbsched_control.plan import Plan
from dbsched_control.snapshot import Snapshot


class Seat(NamedTuple):
    """A pod as one revision treats it."""

    member: Member
    entry: Database
    managed: ManagedPod


class Run:
    """Decides for the pods that the revision enforces, as if the others were fixed.

    What would be done to the others takes a second controller, which believes that it is obeyed.
    Where no pod is enforced, that is the only one.
    """

    def __init__(self, policy: Resolved, sensor: Sensor) -> None:
        self.policy = policy
        self.model: Loaded = RULES
        self.seats: Mapping[str, Seat] = {}
        self.enforced: frozenset[str] = frozenset()
        """The pods that `outcome` may be written to."""
        self.outcome: Outcome | None = None
        self.preview: Outcome | None = None
        """What would be done if every pod were enforced, where only some are."""
        self._sensor = sensor
        self._decider = Decider()
        self._previewer: Decider | None = None
        self._pods: list[ManagedPod] = []

    @property
    def quiet(self) -> bool:
        """Whether no work has had to wait lately, and nothing is to be changed."""
        return bool(self._decider.quiet and self.outcome and self.outcome.decision.plan == Plan())

    def seat(self, members: Mapping[str, Member], held_off: Collection[str], writes: bool) -> None:
        entries = {entry.name: entry for entry in self.policy.databases}
        seats = {}
        for uid, member in members.items():
            entry = entries.get(member.entry.name, member.entry)
            seats[uid] = Seat(member, entry, _managed(member, entry, uid in held_off))
        wanted = {uid for uid, seat in seats.items() if writes and seat.entry.mode is Mode.ENFORCE}
        enforced = frozenset(wanted.difference(held_off))
        if enforced and not self.enforced:
            # A controller that nobody obeyed has pushed as far as it can. Start from the baseline.
            self._decider = Decider()
        mixed = enforced and len(wanted) < len(seats)
        self._previewer = (self._previewer or Decider()) if mixed else None
        self.seats, self.enforced, self.outcome, self.preview = seats, enforced, None, None
        self._pods = [
            replace(seat.managed, hands_off=uid not in enforced) if enforced else seat.managed
            for uid, seat in seats.items()
            if seat.member.info.running
        ]

    async def decide(self, hurry: Callable[[], bool] = lambda: False) -> Outcome:
        """While `hurry` is true, a slow model is not waited for."""
        snapshot = self._snapshot(self._pods)
        self.outcome = await self._decider.decide(snapshot, self.model.model, hurry)
        return self.outcome

    async def decide_preview(self) -> None:
        if self._previewer:
            pods = [seat.managed for seat in self.seats.values() if seat.member.info.running]
            self.preview = await self._previewer.decide(self._snapshot(pods), self.model.model)

    def react(self, terminating: Collection[str]) -> Outcome | None:
        """Place threads again, between ticks. `terminating` may be newer than the seats."""
        if self.outcome is None:
            return None
        pods = [
            replace(pod, info=replace(pod.info, terminating=True))
            if pod.info.uid in terminating
            else pod
            for pod in self._pods
        ]
        self.outcome = self._decider.react(self._snapshot(pods))
        return self.outcome

    def _snapshot(self, pods: list[ManagedPod]) -> Snapshot:
        views = {
            uid: view
            for uid, seat in self.seats.items()
            if (view := seat.member.see(self.policy.revision, seat.entry))
        }
        return self._sensor.snapshot(pods, views)


def _managed(member: Member, entry: Database, held_off: bool) -> ManagedPod:
    return ManagedPod(
        info=member.info,
        work_class=entry.work_class,
        slo_s=entry.slo.p99_s(),
        floor=entry.floor.fraction,
        hands_off=held_off,
        entry=entry.name,
        ceiling_ratio=entry.raise_limit.ceiling.fraction if entry.raise_limit else None,
        numa=entry.numa_locality,
    )
