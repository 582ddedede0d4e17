"""Environments that cost next to nothing but what is being measured."""

import time
from typing import Any

import gymnasium as gym
import numpy as np


class Wide(gym.Env[Any, Any]):
    """376 values and 17 actions, as Humanoid has."""

    observation_space: gym.Space[Any] = gym.spaces.Box(-np.inf, np.inf, (376,))
    action_space: gym.Space[Any] = gym.spaces.Box(-1, 1, (17,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.steps = 0
        return self.observe(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self.steps += 1
        return self.observe(), self.np_random.random(), self.steps == 100, False, {}

    def observe(self) -> Any:
        return self.np_random.random(376, np.float32)


class Pixels(Wide):
    """A stack of four 84 x 84 frames and 6 actions, as Atari games are played."""

    observation_space = gym.spaces.Box(0, 255, (84, 84, 4), np.uint8)
    action_space = gym.spaces.Discrete(6)
    stack = np.zeros((4, 84, 84), np.uint8)

    def observe(self) -> Any:
        frame = np.frombuffer(self.np_random.bytes(84 * 84), np.uint8).reshape(1, 84, 84)
        self.stack = np.concatenate([self.stack[1:], frame])
        return self.stack.transpose(1, 2, 0)


class Waiting(Wide):
    """Each step waits 20 ms, as for an outside simulator."""

    observation_space = gym.spaces.Box(0, 1, (8,))
    action_space = gym.spaces.Box(-1, 1, (2,))

    def observe(self) -> Any:
        time.sleep(0.02 if self.steps else 0)
        return self.np_random.random(8, np.float32)
