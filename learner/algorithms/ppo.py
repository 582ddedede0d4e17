"""PPO (Schulman et al. 2017), and GRPO (Shao et al. 2024), which does without its critic."""

import numpy as np
import torch
from torch import Tensor

from perilune_core.arrays import Array, Arrays
from perilune_core.round_settings import GrpoSettings, PpoSettings
from perilune_core.spaces import Spaces

from .algorithm import Round
from .policy_gradient import PolicyGradient, Steps


class Ppo(PolicyGradient):
    capturable = True

    def __init__(self, settings: PpoSettings | GrpoSettings, spaces: Spaces) -> None:
        super().__init__(settings, spaces, 0 if isinstance(settings, PpoSettings) else None)

    def estimates(self, steps: Round) -> Arrays:
        first, final = self.settings.clip, self.settings.final_clip
        clip = first if final is None else first + (final - first) * steps.progress
        old = steps.rows["log_density"]
        return self.advantages(steps) | {"log_density": old, "clip": np.full(len(old), clip)}

    def advantages(self, steps: Round) -> Arrays:
        return self.value_estimates(steps, self.settings.gae_lambda)

    def objective(self, batch: Steps, log_density: Tensor) -> Tensor:
        assert batch.log_density is not None and batch.clip is not None
        ratio = (log_density - batch.log_density).exp()
        # min(r A, clip(r) A), as the clipped side is the smaller only where it is (1 ± clip) A.
        ceiling = batch.advantage + batch.clip * batch.advantage.abs()
        gain = ratio * batch.advantage
        return torch.where(gain < ceiling, gain, ceiling)

    def batches(self, steps: Round) -> Array:
        """Each epoch deals the rows out afresh, as evenly as can be."""
        count, size = len(steps.rows["action"]), self.settings.batch_size
        padding = np.full(-count % size, -1)
        epochs = (steps.rng.permutation(count) for _ in range(self.settings.epochs))
        return np.concatenate([np.append(rows, padding).reshape(size, -1).T for rows in epochs])


class Grpo(Ppo):
    capturable = True

    def advantages(self, steps: Round) -> Arrays:
        """Each step gets its episode's score among the episodes that shared its start."""
        _, episode = np.unique(steps.rows["stream"], return_inverse=True)
        returns = np.bincount(episode, steps.rows["reward"]).reshape(-1, self.settings.group_size)
        centred, spread = returns - returns.mean(1, keepdims=True), returns.std(1, keepdims=True)
        tied = spread <= 1e-9 * np.abs(returns).max(1, keepdims=True)
        return {"advantage": (centred / np.where(tied, np.inf, spread)).ravel()[episode]}
