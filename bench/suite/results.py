"""Every run of a suite, in one JSON file from which an interrupted suite goes on."""

from pathlib import Path
from typing import Literal, NamedTuple, Self

from pydantic import BaseModel, ValidationError

from bench.suite.figures import Figures

Stage = Literal["screening", "alone", "rounds", "ladder"]


class Key(NamedTuple):
    scenario: str
    stage: Stage
    round: int
    arm: str
    peer: str = ""
    """Its configuration."""


class Result(BaseModel):
    key: Key
    runs: list[Figures]
    """One, or one for each step of a ladder."""


class Results(BaseModel):
    version: Literal[3] = 3
    machine: str
    seed: int
    played: list[Result] = []

    @classmethod
    def resume(cls, path: Path, machine: str, seed: int) -> Self:
        """Raises a ValueError rather than mix runs that cannot be compared."""
        if not path.exists():
            return cls(machine=machine, seed=seed)
        try:
            found = cls.model_validate_json(path.read_bytes())
        except ValidationError as error:
            raise ValueError(f"{path} holds no results: {error.errors()[0]['msg']}") from None
        if (found.machine, found.seed) != (machine, seed):
            raise ValueError(
                f"{path} holds runs of seed {found.seed} on {found.machine}; choose another --out"
            )
        return found

    def save(self, path: Path) -> None:
        draft = path.with_suffix(".draft")
        draft.write_text(self.model_dump_json() + "\n")
        draft.replace(path)

    def find(self, key: Key) -> Result | None:
        return next((each for each in self.played if each.key == key), None)
