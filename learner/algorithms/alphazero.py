"""AlphaGo Zero (Silver et al. 2017): one network learns the search's moves and the outcome."""

from typing import NamedTuple

import torch
from torch import Tensor

from perilune_core.algorithm_settings import AlphaZeroSettings
from perilune_core.arrays import Arrays, under
from perilune_core.networks.residual import Residual
from perilune_core.spaces import Spaces

from .algorithm import Algorithm
from .optimizer import Adam


class Positions(NamedTuple):
    planes: Tensor  # [B, planes, height, width]
    policy: Tensor  # [B, moves], the search's share of visits
    outcome: Tensor  # [B], for the player to move
    weight: Tensor  # [B], the importance weight


class AlphaZero(Algorithm):
    head = "board"
    Batch = Positions

    def __init__(self, settings: AlphaZeroSettings, spaces: Spaces) -> None:
        super().__init__()
        shape, self.penalty = spaces.layout.vector.shape, settings.weight_penalty
        self.cells = shape[1] * shape[2]
        self.network = Residual(shape, spaces.actions.size, settings.blocks, settings.channels)
        self.optimizer = Adam(self.network.parameters())

    def update(self, batch: Positions, phase: int) -> dict[str, Tensor]:
        """(z - v)² - π · log p + c ‖θ‖²."""
        logits, value = self.network(batch.planes.to(batch.outcome.dtype))
        error = value - batch.outcome
        value_loss = (batch.weight * error * error).mean()
        policy_loss = -(batch.weight * (batch.policy * logits.log_softmax(1)).sum(1)).mean()
        theta = torch.cat([parameter.view(-1) for parameter in self.network.parameters()])
        self.optimizer.minimize(value_loss + policy_loss + self.penalty * theta.dot(theta))
        return {"critic": value_loss, "actor": policy_loss, "error": error[None]}

    def actor_arrays(self) -> Arrays:
        return under("actor", self.network.arrays())
