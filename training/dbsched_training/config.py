"""Everything that shapes a training run. A bundle's manifest keeps a copy."""

from pathlib import Path
from typing import Annotated, Any, Self

import yaml
from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt, ValidationError
from pydantic import NonNegativeFloat as Amount
from pydantic import NonNegativeInt as Count

from dbsched_training.twin.reward import RewardWeights

Fraction = Annotated[float, Field(ge=0, le=1)]


class Config(BaseModel):
    """The defaults are the `default` preset."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    width: int = Field(32, ge=4, le=64)
    """Of a node's embedding. Wider networks would not fit in a bundle."""
    layers: int = Field(2, ge=1, le=4)

    rounds: PositiveInt = 120
    """A round collects episodes, then updates the sub-controllers, then the meta-controller."""
    scenarios: PositiveInt = 8
    """Drawn afresh for each round."""
    replicas: int = Field(4, ge=2)
    """Episodes of each scenario. They share their arrivals, and so are each other's baseline."""
    hold_ticks: PositiveInt = 20
    """How long exploration pushes one way."""
    stride_ticks: PositiveInt = 5
    """One tick in this many goes into the replay buffer."""
    horizon_strides: PositiveInt = 4
    """How far real rewards are added up before the critic's estimate takes over."""
    discount: Fraction = 0.93
    """For each tick."""
    reward: RewardWeights = RewardWeights()
    reward_floor: PositiveFloat = 0.02
    """Rewards are relative to a scenario's mean cost plus this, so easy scenarios count too."""

    batch: PositiveInt = 128
    learning_rate: PositiveFloat = 1e-3
    encoder_learning_rate: PositiveFloat = 3e-4
    weight_decay: Amount = 0.05
    feature_noise: Amount = 0.1
    """Added to standardised features, since a real node's differ somewhat from the twin's."""

    sac_updates: Count = 30
    target_smoothing: Fraction = 0.02
    first_temperature: PositiveFloat = 0.01
    first_entropy: float = Field(0.4, lt=0.69)
    """The target for each action, in nats. An even spread over [-1, 1] has 0.69."""
    last_entropy: float = Field(-0.1, lt=0.69)
    correction_cost: Amount = 0.005
    """For each unit of correction, so that the model leaves `rules` alone unless it gains."""
    replay_capacity: PositiveInt = 60_000

    ppo_epochs: Count = 2
    ppo_clip: PositiveFloat = 0.2
    gae_lambda: Fraction = 0.95
    move_entropy: Amount = 0.01
    move_cost: Amount = 0.01
    """For each move other than none."""

    curiosity: Amount = 0.02
    """The intrinsic reward's scale at the start."""

    maml_updates: Count = 1
    maml_tasks: PositiveInt = 2
    maml_inner_rate: PositiveFloat = 0.01

    validation_seeds: PositiveInt = 8
    """Scenarios of each validation family."""
    validate_every: PositiveInt = 10
    patience: PositiveInt = 6
    """Validations without a new best after which training stops."""
    uncertainty_margin: PositiveFloat = 3.0
    """The threshold, as a multiple of what 99% of validation ticks stay under."""

    def changed(self, changes: dict[str, Any]) -> Self:
        """A copy with other values, or a ValueError that names the one at fault."""
        try:
            return self.model_validate(self.model_dump() | changes)
        except ValidationError as error:
            first = error.errors()[0]
            raise ValueError(f"{'.'.join(map(str, first['loc']))}: {first['msg']}") from None

    def changed_by(self, path: Path) -> Self:
        """A copy with the values that a YAML file sets."""
        try:
            changes = yaml.safe_load(path.read_bytes())
            if not isinstance(changes, dict):
                raise ValueError("must hold a mapping of settings")
            return self.changed(changes)
        except (yaml.YAMLError, ValueError) as error:
            raise ValueError(f"{path}: {error}") from None


PRESETS = {
    "default": Config(),
    "smoke": Config(rounds=6, scenarios=4, validation_seeds=1, validate_every=3),
}
ADAPTING = {
    "default": Config(rounds=30, validate_every=5, learning_rate=5e-4, first_entropy=0.2),
    "smoke": Config(rounds=2, scenarios=2, validation_seeds=1),
}
"""The presets of `dbsched adapt`."""
