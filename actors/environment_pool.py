"""Several environments stepped in turn, each reset as soon as its episode ends."""

import numpy as np

from perilune_core.arrays import Array, Arrays
from perilune_core.environments import Env, make_env
from perilune_core.seeds import TRAINING_SEEDS
from perilune_core.settings import EnvSettings
from perilune_core.spaces import Spaces


class EnvironmentPool:
    """Unlike a Gymnasium vector environment, it can step just a few, and a reset is no step."""

    def __init__(self, settings: EnvSettings, spaces: Spaces, rng: np.random.Generator) -> None:
        self._settings, self._spaces, self._rng = settings, spaces, rng
        self._envs: list[Env] = []
        self.observations = np.empty((0, *spaces.observation.shape), spaces.observation.dtype)
        self.starts = np.ones(0, bool)
        self.episodes = 0

    def grow_to(self, count: int) -> None:
        added = np.empty_like(
            self.observations, shape=(max(0, count - len(self._envs)), *self.observations.shape[1:])
        )
        seeds = self._rng.integers(TRAINING_SEEDS.start, TRAINING_SEEDS.stop, len(added))
        for index, seed in enumerate(seeds.tolist()):
            self._envs.append(make_env(self._settings))
            added[index] = self._envs[-1].reset(seed=seed)[0]
        require_finite("observation", added)
        self.observations = np.concatenate([self.observations, added])
        self.starts = np.append(self.starts, np.ones(len(added), bool))

    def step(self, actions: Array) -> Arrays:
        """Step the first `len(actions)` environments."""
        count = len(actions)
        observations = self.observations[:count].copy()
        reached, rewards = np.empty_like(observations), np.empty(count, np.float32)
        terminated, ended = np.zeros(count, bool), np.zeros(count, bool)
        resets = []
        for index, action in enumerate(self._spaces.actions.to_env(actions)):
            reached[index], rewards[index], over, cut, _ = self._envs[index].step(action)
            if over or cut:
                terminated[index], ended[index] = over, True
                resets.append(index)
        require_finite("observation", reached)
        require_finite("reward", rewards)
        self.observations[:count], self.starts[:count] = reached, ended
        for index in resets:
            self.observations[index] = self._envs[index].reset()[0]
            require_finite("observation", self.observations[index])
        self.episodes += len(resets)
        return {
            "env": np.arange(count),
            "observation": observations,
            "action": actions,
            "reward": rewards,
            "next_observation": reached,
            "terminated": terminated,
            "ended": ended,
        }

    def close(self) -> None:
        for env in self._envs:
            env.close()


def require_finite(name: str, values: Array | float) -> None:
    if 0 in np.isfinite(values).tobytes():  # on small arrays, several times quicker than all()
        raise ValueError(f"the environment returned a NaN or infinite {name}")
