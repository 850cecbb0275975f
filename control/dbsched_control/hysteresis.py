"""Hysteresis: a remedy that works removes the signs that called for it."""

from collections.abc import Hashable
from typing import Generic, TypeVar

Key = TypeVar("Key", bound=Hashable)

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


class BackoffHold(Hold[Key]):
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
