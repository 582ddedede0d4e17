"""Several environments stepped in turn, each reset as soon as its episode ends."""

import numpy as np

from perilune_core.arrays import Array, Arrays, concatenate, row_count
from perilune_core.environments import Env, make_env, observe
from perilune_core.seeds import TRAINING_SEEDS
from perilune_core.settings import RunSettings
from perilune_core.spaces import Spaces


class EnvironmentPool:
    """Unlike a Gymnasium vector environment, it can step just a few, and a reset is no step."""

    def __init__(self, settings: RunSettings, spaces: Spaces, rng: np.random.Generator) -> None:
        self._settings, self._spaces, self._rng = settings, spaces, rng
        self._envs: list[Env] = []
        self.observations = spaces.layout.empty(0)
        self.starts = np.ones(0, bool)
        self.steps = self.episodes = 0

    def grow_to(self, count: int) -> None:
        first, added = len(self._envs), self._spaces.layout.empty(max(0, count - len(self._envs)))
        self.observations = concatenate([self.observations, added])
        self.starts = np.append(self.starts, np.ones(row_count(added), bool))
        seeds = self._rng.integers(TRAINING_SEEDS.start, TRAINING_SEEDS.stop, row_count(added))
        for index, seed in enumerate(seeds.tolist(), first):
            self._envs.append(make_env(self._settings.env))
            self.reset(index, seed)

    def rows(self, which: Array | slice) -> Arrays:
        return {name: column[which] for name, column in self.observations.items()}

    def step(self, actions: Array, which: Array | slice, reset: bool = True) -> Arrays:
        """What those environments reached is named `next_...`."""
        count, layout = len(actions), self._spaces.layout
        slots = np.arange(len(self._envs))[which]
        envs = (
            self._envs[which]
            if isinstance(which, slice)
            else [self._envs[i] for i in which.tolist()]
        )
        reached, rewards = layout.empty(count), np.empty((count, 1), np.float32)
        terminated, ended = np.zeros(count, bool), np.zeros(count, bool)
        resets = []
        for index, action in enumerate(self._spaces.actions.each_for_env(actions)):
            env = envs[index]
            observation, rewards[index], over, cut, info = env.step(action)
            observe(layout, reached, index, env, observation, info, over or cut)
            if over or cut:
                terminated[index], ended[index] = bool(over), True
                resets.append(index)
        require_finite("observation", reached.get("observation", 0))
        require_finite("reward", rewards)
        if clip := self._settings.algorithm.reward_clip:
            rewards = rewards.clip(-clip, clip)
        steps = {
            "env": slots,
            "action": actions,
            "reward": rewards[:, 0],
            "terminated": terminated,
            "ended": ended,
        }
        for name, column in self.observations.items():
            steps[name], steps[f"next_{name}"] = column[which].copy(), reached[name]
            column[which] = reached[name]
        self.starts[which] = ended
        for index in resets if reset else ():
            self.reset(slots[index])
        self.steps += count
        self.episodes += len(resets)
        return steps

    def close(self) -> None:
        for env in self._envs:
            env.close()

    def reset(self, index: int, seed: int | None = None) -> None:
        env, rows = self._envs[index], self.observations
        observe(self._spaces.layout, rows, index, env, *env.reset(seed=seed))
        require_finite("observation", rows["observation"][index] if "observation" in rows else 0)


def require_finite(name: str, values: Array | float) -> None:
    if 0 in np.isfinite(values).tobytes():  # on small arrays, several times quicker than all()
        raise ValueError(f"the environment returned a NaN or infinite {name}")
