"""Everything that shapes a training run. A bundle's manifest keeps a copy."""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, ValidationError, model_validator
from pydantic import NonNegativeFloat as Amount

from dbsched_api.yaml_file import read_mapping
from dbsched_training.twin.reward import RewardWeights

Fraction = Annotated[float, Field(ge=0, le=1)]

MAX_ROUND_TICKS = 5_000_000
"""The ticks that a round explores, all of which it holds in memory. The default has 14,400."""


class Config(BaseModel):
    """The defaults are the `default` preset."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    width: int = Field(32, ge=4, le=32)
    """Of a node's embedding. Wider networks would not fit in a bundle."""
    layers: int = Field(2, ge=1, le=4)

    rounds: int = Field(40, ge=1, le=100_000)
    """A round collects episodes, then updates the sub-controllers, then the meta-controller."""
    imitation_share: Fraction = 0.2
    """Of the rounds: the first, which imitate the teacher. A run from a model has none."""
    imitation_updates: int = Field(250, ge=0, le=10_000)
    scenarios: int = Field(36, ge=1, le=4096)
    """Drawn afresh for each round."""
    forks: float = Field(2.5, gt=0, le=1000)
    """The moments explored, on average, in each scenario."""
    calm_odds: PositiveFloat = 0.005
    """A moment's odds of being explored are this plus the SLO cost a tick that followed it."""
    replicas: int = Field(4, ge=2, le=1000)
    """Episodes from each such moment. They meet the same arrivals as the one they came from."""
    fork_ticks: int = Field(40, ge=1, le=3600)
    """How long they last. What is left after the last whole push shows its after-effects."""
    hold_ticks: int = Field(30, ge=1, le=3600)
    """How long exploration pushes one way. Each push is one transition."""
    horizon_holds: int = Field(2, ge=1, le=100)
    """How far real rewards are added up before the critic's estimate takes over."""
    discount: float = Field(0.99, gt=0, lt=1)
    """For each tick."""
    reward: RewardWeights = RewardWeights(slo=0.97, utilisation=0.01, fairness=0.01, stability=0.01)
    reward_floor: PositiveFloat = 0.01
    """Rewards are relative to a fork's mean cost plus this, so that easy ones count too."""
    outlier_reward: PositiveFloat = 0.1
    """The critic's errors beyond this count in proportion, and not by their square."""

    batch: int = Field(128, ge=1, le=16_384)
    learning_rate: PositiveFloat = 5e-4
    encoder_learning_rate: PositiveFloat = 1e-4
    weight_decay: Amount = 0.01
    feature_noise: Amount = 0.1
    """Added to standardised features. Rewards are so noisy that the critic would learn them by
    heart, and a real node's features differ somewhat from the twin's."""

    sac_updates: int = Field(25, ge=0, le=10_000)
    target_smoothing: Fraction = 0.02
    first_temperature: PositiveFloat = 0.002
    first_entropy: float = Field(-0.8, lt=0.69)
    """The target for each action, in nats. An even spread over [-1, 1] has 0.69."""
    last_entropy: float = Field(-1.2, lt=0.69)
    correction_cost: Amount = 0.1
    """For the square of each action's distance from that of the model as fine-tuning found it."""
    replay_capacity: int = Field(100_000, ge=1, le=10_000_000)

    ppo_epochs: int = Field(3, ge=0, le=1000)
    ppo_batch: int = Field(128, ge=1, le=16_384)
    ppo_clip: PositiveFloat = 0.2
    gae_lambda: Fraction = 0.95
    move_entropy: Amount = 0.001
    move_cost: Amount = 0.01
    """The same for the logarithm of each class's gain."""

    curiosity: Amount = 0.02
    """The intrinsic reward's scale at the start."""

    maml_updates: int = Field(1, ge=0, le=1000)
    maml_tasks: int = Field(2, ge=1, le=100)
    maml_inner_rate: PositiveFloat = 0.01

    validation_seeds: int = Field(16, ge=1, le=1000)
    """Scenarios of each validation family."""
    validate_every: int = Field(8, ge=1, le=100_000)
    patience: int = Field(4, ge=1, le=100_000)
    """Validations without a new best after which training stops."""
    uncertainty_margin: PositiveFloat = 1.25
    """The threshold, as a multiple of what 99% of validation ticks stay under."""

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if self.scenarios * self.forks * self.replicas * self.fork_ticks > MAX_ROUND_TICKS:
            raise ValueError(
                f"scenarios * forks * replicas * fork_ticks may be at most {MAX_ROUND_TICKS:,}"
            )
        return self

    @property
    def pushed_ticks(self) -> int:
        return self.fork_ticks // self.hold_ticks * self.hold_ticks or self.fork_ticks

    def changed(self, changes: dict[str, Any]) -> Self:
        """A copy with other values, or a ValueError that names the one at fault."""
        try:
            return self.model_validate(self.model_dump() | changes)
        except ValidationError as error:
            first = error.errors()[0]
            field = ".".join(map(str, first["loc"])) or "settings"
            raise ValueError(f"{field:.80}: {first['msg'].removeprefix('Value error, ')}") from None

    def changed_by(self, path: Path) -> Self:
        """A copy with the values that a YAML file sets."""
        if not (changes := read_mapping(path)):
            raise ValueError(f"{path}: must hold a mapping of settings")
        try:
            return self.changed(changes)
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from None


PRESETS = {
    "default": Config(),
    "smoke": Config(
        rounds=4,
        imitation_share=0.5,
        imitation_updates=50,
        scenarios=4,
        batch=64,
        sac_updates=10,
        validation_seeds=1,
        validate_every=2,
    ),
}
ADAPTING = {
    "default": Config(rounds=12, validate_every=4, validation_seeds=8),
    "smoke": Config(rounds=2, scenarios=2, batch=64, sac_updates=10, validation_seeds=1),
}
"""The presets of `dbsched adapt`."""
