"""Soft Q-learning for discrete actions (Haarnoja et al. 2017).

perilune train --env CartPole-v1 --algorithm examples/own_algorithm.py:SoftQ --steps 30000
"""

import torch
from pydantic import PositiveFloat
from torch import Tensor

from perilune import extend


class SoftQSettings(extend.DqnSettings):
    softness: PositiveFloat = 0.01
    tau: PositiveFloat = 0.05


class SoftQ(extend.Algorithm):
    head = "greedy"  # workers take the action whose output is largest
    Settings = SoftQSettings

    def __init__(self, settings: SoftQSettings, spaces: extend.Spaces) -> None:
        super().__init__()
        self.settings = settings
        self.q = extend.Mlp([spaces.observation_size, *settings.hidden, spaces.actions.size])
        self.target_q = extend.target_of(self.q)
        self.optimizer = extend.Adam(self.q.parameters())

    def update(self, batch: extend.Transitions, phase: int) -> dict[str, Tensor]:
        softness = self.settings.softness
        with torch.no_grad():
            next_values = self.target_q(batch.next_observation)[0]  # [B, actions]
            if batch.next_mask is not None:
                next_values = next_values.where(batch.next_mask, -torch.inf)
            soft_value = softness * (next_values / softness).logsumexp(1)
            target = batch.reward + batch.discount * soft_value
        values = self.q(batch.observation)[0]
        error = values.gather(1, batch.action.long()[:, None])[:, 0] - target
        loss = (batch.weight * error.square()).mean()
        self.optimizer.minimize(loss, through=batch.observation)
        extend.follow(self.target_q, self.q, self.settings.tau)
        return {"critic": loss, "error": error[None]}

    def actor_arrays(self) -> extend.Arrays:
        return extend.under("actor", self.q.arrays())
