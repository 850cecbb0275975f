"""Ways to remember something from one tick to the next."""

from collections.abc import Hashable
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from dbsched_control.snapshot import Ints

Key = TypeVar("Key", bound=Hashable)
Scalar = TypeVar("Scalar", bound=np.generic)

MOST_GROWTH = 16


class Hold(Generic[Key]):
    """A set whose members drop out a fixed time after they were last renewed."""

    def __init__(self, duration_s: float) -> None:
        self._duration_s = duration_s
        self._now_s = 0.0
        self._until_s: dict[Key, float] = {}

    def __contains__(self, key: Key) -> bool:
        return key in self._until_s

    def keys(self) -> list[Key]:
        return list(self._until_s)

    def advance(self, now_s: float) -> None:
        self._now_s = now_s
        if self._until_s:
            self._until_s = {key: end for key, end in self._until_s.items() if end > now_s}

    def renew(self, key: Key) -> None:
        self._until_s[key] = self._now_s + self._duration_s


class GrowingHold(Hold[Key]):
    """Exponential backoff: a member that is back soon after dropping out stays twice as long."""

    def __init__(self, duration_s: float) -> None:
        super().__init__(duration_s)
        self._last: dict[Key, tuple[float, float]] = {}
        """For how long each was last held, and when that is forgotten."""

    def advance(self, now_s: float) -> None:
        super().advance(now_s)
        self._last = {key: last for key, last in self._last.items() if last[1] > now_s}

    def renew(self, key: Key) -> None:
        duration_s = self._duration_s
        if key in self._last:
            growth = 1 if key in self else 2
            duration_s = min(growth * self._last[key][0], MOST_GROWTH * self._duration_s)
        self._until_s[key] = self._now_s + duration_s
        self._last[key] = duration_s, self._now_s + 2 * duration_s

    def release(self, key: Key) -> None:
        del self._until_s[key]


def carry(
    old_keys: Ints, old: NDArray[Scalar], keys: Ints, fresh: NDArray[Scalar]
) -> NDArray[Scalar]:
    """Line rows up with new keys: a key's old row if it had one, else its row of `fresh`.

    `old_keys` ascend. Neither array is changed, and either may be returned as it is.
    """
    if not len(old_keys):
        return fresh
    if old_keys is keys or np.array_equal(old_keys, keys):
        return old
    rows = np.minimum(old_keys.searchsorted(keys), len(old_keys) - 1)
    known = old_keys[rows] == keys
    return np.where(known.reshape(-1, *[1] * (old.ndim - 1)), old[rows], fresh)
