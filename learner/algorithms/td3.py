"""TD3 (Fujimoto et al. 2018). With its three fixes off it is DDPG (Lillicrap et al. 2016)."""

import torch
from torch import Tensor

from perilune_core.algorithm_settings import Td3Settings
from perilune_core.arrays import Arrays, under
from perilune_core.networks.mlp import Mlp
from perilune_core.spaces import Spaces

from .algorithm import Algorithm, Transitions
from .optimizer import Adam, follow, target_of


class Td3(Algorithm):
    head = "tanh"
    capturable = overlappable = True

    def __init__(self, settings: Td3Settings, spaces: Spaces) -> None:
        super().__init__()
        self.settings, self.period = settings, settings.policy_delay
        self.noise_draws = 1 if settings.target_noise else 0
        features, actions = spaces.observation_size, spaces.actions.size
        self.actor = Mlp([features, *settings.hidden, actions])
        self.critics = Mlp(
            [features + actions, *settings.hidden, 1],
            members=2 if settings.twin_critics else 1,
            layer_norm=settings.layer_norm,
        )
        self.target_actor, self.target_critics = target_of(self.actor), target_of(self.critics)
        self.actor_optimizer = Adam(self.actor.flat, settings.actor_learning_rate_scale)
        self.critic_optimizer = Adam(self.critics.flat)

    def update(self, batch: Transitions, phase: int) -> dict[str, Tensor]:
        error = self.critics(batch.observation, batch.action).squeeze(-1) - self.target(batch)
        critic_loss = (batch.weight * error * error).mean()
        self.critic_optimizer.minimize(critic_loss, through=batch.observation)
        results = {"critic": critic_loss, "error": error}
        if phase == self.period - 1:
            results["actor"] = self.actor_loss(batch)
            self.actor_optimizer.minimize(results["actor"])
            follow(self.target_critics, self.critics, self.settings.tau)
            follow(self.target_actor, self.actor, self.settings.tau)
        return results

    @torch.no_grad()
    def target(self, batch: Transitions) -> Tensor:
        action = self.target_actor(batch.next_observation).squeeze(0).tanh()
        if self.settings.target_noise:
            clip = self.settings.target_noise_clip
            noise = (batch.noise[0] * self.settings.target_noise).clamp(-clip, clip)
            action = (action + noise).clamp(-1, 1)
        value = self.target_critics(batch.next_observation, action).squeeze(-1).amin(0)  # [B]
        return batch.reward + batch.discount * value

    def actor_loss(self, batch: Transitions) -> Tensor:
        raw = self.actor(batch.observation).squeeze(0)
        value = self.critics(batch.observation, raw.tanh(), frozen=True, members=1).view(-1)
        if self.settings.saturation_penalty:  # a saturated tanh passes no gradient back
            value = value - self.settings.saturation_penalty * (raw * raw).sum(-1)
        return -(batch.weight * value).mean()

    def actor_arrays(self) -> Arrays:
        return under("actor", self.actor.arrays())

    def critic_arrays(self) -> Arrays:
        return under("critic", self.critics.arrays(stacked=True))
