"""An ensemble that predicts the next state (eq. 39). Its error is the curiosity bonus."""

import torch
from torch import Tensor, nn

from dbsched_control.model.answer import GROUP_ACTIONS
from dbsched_control.model.observation import STATE_FEATURES
from dbsched_training.networks.encoder import RANKS

MEMBERS = 3
ACTION_SUMMARY = (len(GROUP_ACTIONS) + 2) * RANKS
"""For each class: its gain, and the means of its groups' actions and of its priorities."""


class Dynamics(nn.Module):
    """s' = s + f_k(s, a), for each member k, on standardised states."""

    def __init__(self, hidden: int) -> None:
        super().__init__()
        state = len(STATE_FEATURES)
        self.members = nn.ModuleList(
            nn.Sequential(
                nn.Linear(state + ACTION_SUMMARY, hidden), nn.ReLU(), nn.Linear(hidden, state)
            )
            for _ in range(MEMBERS)
        )

    def forward(self, state: Tensor, action: Tensor) -> Tensor:
        """[MEMBERS, B, STATE_FEATURES]"""
        both = torch.cat([state, action], 1)
        return state + torch.stack([member(both) for member in self.members])
