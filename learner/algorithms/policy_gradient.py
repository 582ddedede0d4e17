"""What the policy-gradient methods share. Each says how good an action was."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from perilune_core.arrays import Array, Arrays, under
from perilune_core.networks.mlp import Mlp
from perilune_core.returns import lambda_returns
from perilune_core.spaces import Spaces

from .algorithm import Algorithm, Plan, Round
from .distributions import distribution_for
from .optimizer import Adam


class Steps(NamedTuple):
    observation: Tensor  # [B, features]
    action: Tensor
    advantage: Tensor  # [B]
    weight: Tensor  # [B], 0 for a row that only pads the batch
    target: Tensor | None = None  # [B], for the critic
    action_features: Tensor | None = None  # for a critic of actions
    log_density: Tensor | None = None  # [B], under the policy that acted
    clip: Tensor | None = None
    mask: Tensor | None = None


class PolicyGradient(Algorithm):
    Batch: Any = Steps

    def __init__(self, settings: Any, spaces: Spaces, critic_inputs: int | None) -> None:
        """`critic_inputs` counts those beside the observation. With None there is no critic."""
        super().__init__()
        self.settings, features = settings, spaces.observation_size
        self.actor = Mlp([features, *settings.hidden, spaces.actions.size])
        for tensor in self.actor.layers(frozen=True)[-1]:
            tensor.mul_(0.01)  # so that it starts with no preference
        self.distribution = distribution_for(spaces.actions, settings.initial_std)
        self.head, self.critic = self.distribution.head, None
        if critic_inputs is not None:
            self.critic = Mlp([features + critic_inputs, *settings.hidden, 1])
        self.optimizer = Adam(self.parameters(), max_norm=settings.max_gradient_norm)

    def estimates(self, steps: Round) -> Arrays:
        """Each step's `advantage`, and what else `Steps` needs for it."""
        raise NotImplementedError

    def objective(self, batch: Steps, log_density: Tensor) -> Tensor:
        return batch.advantage * log_density

    def plan(self, steps: Round) -> Plan:
        fields: Arrays = {
            name: steps.rows[name] for name in ("action", "mask") if name in steps.rows
        }
        fields |= self.estimates(steps)
        if self.settings.normalize_advantages:
            advantage = fields["advantage"]
            fields["advantage"] = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
        return Plan(fields, self.batches(steps))

    def batches(self, steps: Round) -> Array:
        """One of all rows. Rounds of episodes differ in length, so it is padded to few sizes."""
        count = len(steps.rows["action"])
        unit = 2 ** max(3, count.bit_length() - 3)
        return np.append(np.arange(count), np.full(-count % unit, -1))[None]

    def losses(self, batch: Steps) -> tuple[Tensor, dict[str, Tensor]]:
        output = self.actor(batch.observation).squeeze(0)
        log_density, entropy = self.distribution(output, batch.action, batch.mask)
        parts = {
            "actor": -(batch.weight * self.objective(batch, log_density)).mean(),
            "entropy": (batch.weight * entropy).mean(),
        }
        loss = parts["actor"] - self.settings.entropy_weight * parts["entropy"]
        if self.critic:
            inputs = [
                each for each in (batch.observation, batch.action_features) if each is not None
            ]
            error = self.critic(*inputs).view(-1) - batch.target
            parts["critic"] = (batch.weight * error * error).mean()
            loss = loss + self.settings.critic_weight * parts["critic"]
        return loss, parts

    def update(self, batch: Any, phase: int) -> dict[str, Tensor]:
        loss, parts = self.losses(batch)
        self.optimizer.minimize(loss, through=batch.observation)
        return parts

    def value_estimates(self, steps: Round, gae_lambda: float) -> Arrays:
        """λ-returns as the critic's targets, and as advantages less its values."""
        rows, count = steps.rows, len(steps.features)
        values = self.values(np.concatenate([steps.features, steps.next_features]))
        target = lambda_returns(
            rows["reward"], rows["discount"], values[count:], rows["last"], gae_lambda
        )
        return {"target": target, "advantage": target - values[:count]}

    def values(self, inputs: Array) -> Array:
        return self.run(self.critic, inputs)[:, 0] if self.critic else np.zeros(len(inputs))

    def run(self, network: Mlp, inputs: Array) -> Array:
        with torch.inference_mode():
            return network(torch.from_numpy(inputs).to(network.flat))[0].cpu().numpy()

    def actor_arrays(self) -> Arrays:
        return under("actor", self.actor.arrays()) | self.distribution.arrays()

    def critic_arrays(self) -> Arrays:
        return under("critic", self.critic.arrays(stacked=True)) if self.critic else {}
