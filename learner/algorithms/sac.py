"""Soft actor-critic with a learned temperature (Haarnoja et al. 2018)."""

import math

import torch
from torch import Tensor, nn

from perilune_core.algorithm_settings import SacSettings
from perilune_core.arrays import Arrays, under
from perilune_core.networks.mlp import Mlp
from perilune_core.policy import LOG_STD_RANGE
from perilune_core.spaces import Spaces

from .algorithm import Algorithm, Transitions
from .optimizer import Adam, follow, target_of


class Sac(Algorithm):
    head = "tanh-gaussian"
    capturable = overlappable = True
    noise_draws = 2

    def __init__(self, settings: SacSettings, spaces: Spaces) -> None:
        super().__init__()
        features, actions = spaces.observation_size, spaces.actions.size
        self.tau, self.target_entropy = settings.tau, settings.target_entropy_per_action * actions
        # An n-step row stores no densities, so its last action's bonus stands in for each step's.
        self.bonuses = sum((settings.gamma or 1) ** -k for k in range(settings.n_step))
        self.actor = Mlp([features, *settings.hidden, 2 * actions])
        self.critics = Mlp([features + actions, *settings.hidden, 1], 2, settings.layer_norm)
        self.target_critics = target_of(self.critics)
        self.log_temperature = nn.Parameter(torch.tensor([settings.initial_temperature]).log())
        self.actor_optimizer = Adam(self.actor.flat)
        self.critic_optimizer = Adam(self.critics.flat)
        self.temperature_optimizer = Adam(self.log_temperature)

    def update(self, batch: Transitions, phase: int) -> dict[str, Tensor]:
        with torch.no_grad():
            temperature = self.log_temperature.exp()
            action, log_density = self.sample(batch.next_observation, batch.noise[0])
            value = self.target_critics(batch.next_observation, action).squeeze(-1).amin(0)
            target = batch.reward + batch.discount * (
                value - self.bonuses * temperature * log_density
            )
        error = self.critics(batch.observation, batch.action).squeeze(-1) - target  # [2, B]
        critic_loss = (batch.weight * error * error).mean()
        self.critic_optimizer.minimize(critic_loss, through=batch.observation)

        action, log_density = self.sample(batch.observation, batch.noise[1])
        value = self.critics(batch.observation, action, frozen=True).squeeze(-1).amin(0)
        actor_loss = (batch.weight * (temperature * log_density - value)).mean()
        self.actor_optimizer.minimize(actor_loss)

        shortfall = (batch.weight * (log_density.detach() + self.target_entropy)).mean()
        self.temperature_optimizer.minimize(-(self.log_temperature * shortfall).sum())
        follow(self.target_critics, self.critics, self.tau)
        return {"critic": critic_loss, "actor": actor_loss, "error": error}

    def sample(self, observation: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """A reparameterised tanh-Gaussian action [B, actions] and its log-density [B]."""
        mean, log_std = self.actor(observation).squeeze(0).chunk(2, dim=-1)
        log_std = log_std.clamp(*LOG_STD_RANGE)
        raw = mean + noise * log_std.exp()
        log_slope = 2 * (math.log(2) - raw - nn.functional.softplus(-2 * raw))  # log(1 - tanh²)
        log_density = -0.5 * (noise * noise + math.log(2 * math.pi)) - log_std - log_slope
        return raw.tanh(), log_density.sum(-1)

    def actor_arrays(self) -> Arrays:
        return under("actor", self.actor.arrays())

    def critic_arrays(self) -> Arrays:
        temperature = self.log_temperature.detach().exp().squeeze(0).cpu().numpy()
        return under("critic", self.critics.arrays(stacked=True)) | {"temperature": temperature}
