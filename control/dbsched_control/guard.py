"""What stands between a model and the node: bounds, floors, the step limit and the fallbacks.

Two guarantees are kept further on, where the settings are made and no correction can reach:
promise 2 in `weights` and `caps`, and the lowest rungs and lending in `ladder`.
"""

from dataclasses import dataclass

import numpy as np

from dbsched_control.groups import RANKS, Census
from dbsched_control.observation import MOVES, SHARE_RANGE, Correction
from dbsched_control.plan import Fallback, Override
from dbsched_control.pressure import Pressure
from dbsched_control.rules import Proposal
from dbsched_control.shares import apportion, normalised
from dbsched_control.snapshot import Bools, Floats, Ints

MAX_STEP = 0.2
"""The most that a class's budget moves in one tick, unless a breach or a floor needs more."""
_ROUNDING = 1e-6


@dataclass(frozen=True, slots=True)
class Vetted:
    """A correction that may be used, and what the guard had to do to get it."""

    correction: Correction | None
    fallback: Fallback | None
    overrides: set[Override]


def vet(
    answer: Correction | Fallback | None, pressure: Pressure, groups: int, node_rank: Ints
) -> Vetted:
    """Clip a model's answer, or set it aside for `rules`."""
    emergency = Fallback.BOOST if pressure.breached else None
    if pressure.overloaded:
        emergency = Fallback.OVERLOAD
    if isinstance(answer, Fallback):
        return Vetted(None, answer, set())
    if answer is None:
        return Vetted(None, emergency, set())
    if not _well_formed(answer, groups, len(node_rank)):
        return Vetted(None, Fallback.INVALID, set())
    if pressure.quiet:
        # Where nobody waits there is nothing to win, so no write is worth its risk.
        return Vetted(None, emergency, set())
    if answer.uncertain:
        return Vetted(None, Fallback.UNCERTAIN, set())

    arrays = (answer.share, answer.cap, answer.priority)
    beyond = any(np.abs(array).max(initial=0) > 1 for array in arrays)
    move, (share, cap, priority) = answer.move, (array.clip(-1, 1) for array in arrays)
    # A lift costs urgent work some of its slack, which only a class near its own SLO is worth.
    near_slo = np.array(pressure.protection)[node_rank] > 0
    priority = np.where(near_slo, priority, np.minimum(priority, 0))
    if pressure.overloaded:
        move, share = 0, np.zeros_like(share)
    if pressure.breached:
        # The model may still help a class in breach, but may take nothing from it.
        if _takes_from(move, pressure.breached):
            move = 0
        cap = np.minimum(cap, 0)
        priority = np.where(node_rank > min(pressure.breached), np.minimum(priority, 0), priority)
    overrides = {Override.BOUNDS} if beyond else set()
    return Vetted(Correction(move, share, cap, priority), emergency, overrides)


def _well_formed(answer: Correction, groups: int, nodes: int) -> bool:
    sized = ((answer.share, groups), (answer.cap, groups), (answer.priority, nodes))
    return 0 <= answer.move < len(MOVES) and all(
        array.shape == (size,) and np.isfinite(array).all() for array, size in sized
    )


def _takes_from(move: int, ranks: frozenset[int]) -> bool:
    return any(MOVES[move, rank] < 0 for rank in ranks)


def allowed_moves(
    proposal: Proposal, last: list[float], breached: frozenset[int]
) -> tuple[Floats, Bools]:
    """The budgets that each move leads to, and which moves the guard would let stand."""
    rules = np.array(proposal.budgets, np.float32)
    budgets = rules + MOVES
    # Where `rules` itself is further than a step away, a move may not lengthen the way.
    step = max(MAX_STEP, *(abs(a - b) for a, b in zip(proposal.budgets, last, strict=True)))
    least = [proposal.budgets[r] if r in breached else proposal.least[r] for r in RANKS]
    fits = (
        (budgets >= np.array(least) - _ROUNDING)
        & (np.abs(budgets - np.array(last)) <= step + _ROUNDING)
        & ((rules > 0) | (MOVES == 0))
    )
    mask: Bools = fits.all(axis=1)
    mask[0] = True
    return budgets, mask


def settle_budgets(
    proposal: Proposal, vetted: Vetted, last: list[float], breached: frozenset[int]
) -> list[float]:
    """The budgets of this tick. What it takes to keep them safe is added to `vetted.overrides`."""
    shift = MOVES[vetted.correction.move if vetted.correction else 0].tolist()
    wanted = [
        budget + change if budget else 0.0
        for budget, change in zip(proposal.budgets, shift, strict=True)
    ]
    if any(want < low - _ROUNDING for want, low in zip(wanted, proposal.least, strict=True)):
        vetted.overrides.add(Override.FLOOR)
    wanted = apportion(1.0, [max(want, 1e-9) if want else 0.0 for want in wanted], proposal.least)
    step = max(abs(want - was) for want, was in zip(wanted, last, strict=True))
    if step > MAX_STEP + _ROUNDING and not breached:
        vetted.overrides.add(Override.STEP)
        part = MAX_STEP / step
        wanted = [was + (want - was) * part for want, was in zip(wanted, last, strict=True)]
        wanted = apportion(1.0, wanted, proposal.least)
    return wanted


def carried_budgets(last: list[float], census: Census) -> list[float]:
    """Last tick's budgets over today's classes. A class that is new starts at its entitlement."""
    return normalised(
        [
            (was or entitlement) if entitlement else 0.0
            for was, entitlement in zip(last, census.entitlements, strict=True)
        ]
    )


def pod_shares(
    census: Census,
    proposal: Proposal,
    budgets: list[float],
    least: list[float],
    correction: Correction | None,
) -> dict[str, float]:
    """Each pod's share of the managed CPU: the sum of its groups' parts of their budgets."""
    shares = proposal.shares
    if correction:
        shares = (SHARE_RANGE ** correction.share.astype(np.float64) * shares).tolist()
    by_pod = dict.fromkeys((group.pod.uid for group in census.groups), 0.0)
    for rank in RANKS:
        members = [index for index, group in enumerate(census.groups) if group.rank == rank]
        claims, floors = [shares[i] for i in members], [least[i] for i in members]
        for index, part in zip(members, apportion(budgets[rank], claims, floors), strict=True):
            by_pod[census.groups[index].pod.uid] += part
    return by_pod
