"""All the networks of one model."""

import io
from collections.abc import Mapping

import numpy as np
import torch
from torch import nn

from dbsched_control.model.observation import STATE_FEATURES
from dbsched_control.snapshot import Floats
from dbsched_training.config import Config
from dbsched_training.networks.critic import Critic
from dbsched_training.networks.dynamics import Dynamics
from dbsched_training.networks.encoder import Encoder
from dbsched_training.networks.meta_controller import MetaController
from dbsched_training.networks.novelty import Novelty
from dbsched_training.networks.sub_controllers import SubControllers

Weights = Mapping[str, Floats]


class Hdrl(nn.Module):
    """Every head reads the one encoder, and every head's loss trains it (eq. 23)."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        width = config.width
        self.encoder = Encoder(width, config.layers, config.feature_noise)
        self.meta = MetaController(2 * width, width)
        self.subs = SubControllers(2 * width, 3 * width // 4)
        self.critic = Critic(2 * width, width)
        self.dynamics = Dynamics(width // 2)
        self.novelty = Novelty(len(STATE_FEATURES))

    @property
    def device(self) -> torch.device:
        return self.encoder.embed.weight.device

    def weights(self) -> Weights:
        return {name: tensor.cpu().numpy().copy() for name, tensor in self.state_dict().items()}

    def load(self, weights: Weights) -> None:
        self.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})


def weights_to_bytes(weights: Weights) -> bytes:
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, **weights)
    return buffer.getvalue()


def weights_from_bytes(data: bytes) -> Weights:
    return dict(np.load(io.BytesIO(data), allow_pickle=False))
