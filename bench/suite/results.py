"""Every run of a suite, in one JSON file from which an interrupted suite goes on."""

from pathlib import Path
from statistics import fmean
from typing import Literal, NamedTuple, Self

from pydantic import BaseModel, ValidationError

from bench.suite.figures import Figures
from bench.suite.peers import CANDIDATES
from bench.suite.peers.peer import Peer
from bench.suite.scenarios import SCENARIOS

Stage = Literal["tuning", "screening", "rounds"]


class Key(NamedTuple):
    stage: Stage
    round: int
    scenario: str
    arm: str
    peer: str
    """Its configuration."""


class Result(BaseModel):
    key: Key
    figures: Figures


class Results(BaseModel):
    version: Literal[2] = 2
    machine: str
    seconds: int
    """Measured in each run, tuning's apart."""
    runs: list[Result] = []

    @classmethod
    def resume(cls, path: Path, machine: str, seconds: int) -> Self:
        """Raises a ValueError rather than mix runs that cannot be compared."""
        if not path.exists():
            return cls(machine=machine, seconds=seconds)
        try:
            found = cls.model_validate_json(path.read_bytes())
        except ValidationError as error:
            raise ValueError(f"{path} holds no results: {error.errors()[0]['msg']}") from None
        if (found.machine, found.seconds) != (machine, seconds):
            raise ValueError(
                f"{path} holds runs of {found.seconds} s on {found.machine}; choose another --out"
            )
        return found

    def save(self, path: Path) -> None:
        draft = path.with_suffix(".draft")
        draft.write_text(self.model_dump_json() + "\n")
        draft.replace(path)

    def has(self, key: Key) -> bool:
        return any(run.key == key for run in self.runs)

    def tuned(self, arm: str) -> Peer:
        """A peer's best configuration on the whole suite; its first, until all have been tried."""
        candidates = CANDIDATES.get(arm, (Peer(),))
        rates = {each: self._mean_rate("tuning", arm, each) for each in candidates}
        return candidates[0] if None in rates.values() else min(rates, key=lambda c: rates[c] or 0)

    def best_peer(self) -> str | None:
        """None until every peer has been screened."""
        rates = {arm: self._mean_rate("screening", arm, self.tuned(arm)) for arm in CANDIDATES}
        return None if None in rates.values() else min(rates, key=lambda arm: rates[arm] or 0)

    def _mean_rate(self, stage: Stage, arm: str, peer: Peer) -> float | None:
        rates = [
            run.figures.violation_rate
            for run in self.runs
            if (run.key.stage, run.key.arm, run.key.peer) == (stage, arm, repr(peer))
        ]
        return fmean(rates) if len(rates) == len(SCENARIOS) else None
