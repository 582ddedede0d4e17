"""How a worker strays from its policy. Actions are in the network's units."""

import numpy as np

from perilune_core.arrays import Array
from perilune_core.policy import Inputs, Policy
from perilune_core.settings import ExplorationSettings

# The pull towards zero per step, as in Lillicrap et al. 2016.
ORNSTEIN_UHLENBECK_THETA = 0.15
_LOW, _HIGH = np.array(-1, np.float32), np.array(1, np.float32)  # quicker than Python's numbers


class Exploration:
    def __init__(self, envs: int, rng: np.random.Generator) -> None:
        self._envs, self._rng = envs, rng

    def act(self, policy: Policy, inputs: Inputs, scales: Array, starts: Array) -> Array:
        """Act in the first few environments. `starts` marks those that begin an episode."""
        raise NotImplementedError


class Gaussian(Exploration):
    def act(self, policy: Policy, inputs: Inputs, scales: Array, starts: Array) -> Array:
        best = policy.best(inputs)
        return _clipped(best + scales[:, None] * self._rng.standard_normal(best.shape, np.float32))


class OrnsteinUhlenbeck(Exploration):
    _noise: Array | None = None

    def act(self, policy: Policy, inputs: Inputs, scales: Array, starts: Array) -> Array:
        best = policy.best(inputs)
        if self._noise is None:
            self._noise = np.zeros((self._envs, best.shape[1]))
        noise = self._noise[: len(best)]
        noise[starts] = 0
        noise *= 1 - ORNSTEIN_UHLENBECK_THETA
        noise += scales[:, None] * self._rng.standard_normal(best.shape)
        return _clipped(best + noise)


class EpsilonGreedy(Exploration):
    def act(self, policy: Policy, inputs: Inputs, scales: Array, starts: Array) -> Array:
        random = policy.actions.random(self._rng, len(scales), inputs.mask)
        return np.where(self._rng.random(len(scales)) < scales, random, policy.best(inputs))


class Sampling(Exploration):
    def act(self, policy: Policy, inputs: Inputs, scales: Array, starts: Array) -> Array:
        return policy.sample(inputs, self._rng)[0]


KINDS: dict[str, type[Exploration]] = {
    "gaussian": Gaussian,
    "ornstein-uhlenbeck": OrnsteinUhlenbeck,
    "epsilon-greedy": EpsilonGreedy,
    "policy": Sampling,
}


def ladder(settings: ExplorationSettings, worker: int, workers: int, envs: int) -> Array:
    """One worker's noise scales: every `workers`-th rung of a geometric ladder (Ape-X)."""
    if settings.ladder_to is None:
        return np.full(envs, settings.scale)
    return np.geomspace(settings.scale, settings.ladder_to, workers * envs)[worker::workers]


def decayed(settings: ExplorationSettings, scales: Array, env_steps: int) -> Array:
    if settings.decay_from is not None:
        left = max(0.0, 1 - env_steps / settings.decay_steps)
        scales = scales + left * (settings.decay_from - scales)
    return scales.astype(np.float32)


def _clipped(actions: Array) -> Array:
    return np.minimum(np.maximum(actions, _LOW), _HIGH, dtype=np.float32)
