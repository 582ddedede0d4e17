"""Environments for every kind of space."""

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Text, Tuple

OBSERVATIONS = {
    "scalar": Box(-1, 1, ()),
    "matrix": Box(-9, 9, (2, 3), np.float64),
    "integers": Box(-9, 9, (3,), np.int16),
    "booleans": Box(0, 1, (3,), np.bool_),
    "discrete": Discrete(5, start=-2),
    "multi-discrete": MultiDiscrete([[2, 3], [4, 5]], start=[[1, 0], [-1, 0]]),
    "multi-binary": MultiBinary([2, 2]),
    "grey": Box(0, 255, (16, 19), np.uint8),
    "floats-last": Box(0, 1, (17, 16, 3)),
    "nested": Dict(
        {
            "eyes": Tuple([Box(0, 255, (3, 16, 16), np.uint8), Box(0, 255, (40, 36, 1), np.uint8)]),
            "body": Dict({"gear": Discrete(3), "speed": Box(-1, 1, (2,), np.float16)}),
            "nothing": Box(0, 1, (0,)),
        }
    ),
    "text": Text(5),
}
ACTIONS = {
    "box": Box(np.float32([[0, 10], [3, -1]]), np.float32([[1, 30], [3, 1]])),
    "scalar": Box(-5, 7, (), np.float64),
    "integers": Box(-1, 1, (2,), np.int8),
    "discrete": Discrete(3, start=-1, dtype=np.int8),
    "multi-discrete": MultiDiscrete([[2, 3]], start=[[1, -1]]),
    "multi-binary": MultiBinary(3),
    "dict": Dict({"a": Discrete(2)}),
}


class Anything(gym.Env):
    """Random observations. It takes every liberty that the API allows, and allows none."""

    def __init__(self, observations="scalar", actions="box"):
        self.observation_space, self.action_space = OBSERVATIONS[observations], ACTIONS[actions]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        assert action in self.action_space
        assert action.dtype == self.action_space.dtype
        if isinstance(action, np.ndarray):
            action[...] = 99
        self.steps += 1
        reward = [1, np.float16(1), np.ones(1), np.ones(()), True][self.steps - 1]
        return self.observation_space.sample(), reward, np.bool_(self.steps == 5), 0, {}


class Signpost(gym.Env):
    """Each step shows one of three sides, and pays 1 for choosing it. The best return is 5."""

    def __init__(self, shown_as="dict", continuous=False):
        self.shown_as, self.continuous = shown_as, continuous
        self.action_space = Box(-0.5, 2.5, (1,)) if continuous else Discrete(3)
        self.observation_space = (
            Box(0, 255, (18, 18, 3), np.uint8)
            if shown_as == "image"
            else Dict({"sign": Tuple([Discrete(3, start=7), MultiBinary(1)]), "x": Box(0, 9, (2,))})
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.show(), {}

    def step(self, action):
        self.steps += 1
        miss = abs(float(np.sum(action)) - self.side)
        return (
            self.show(),
            max(0.0, 1 - miss**2 / (1 + 3 * self.continuous)),
            self.steps == 5,
            False,
            {},
        )

    def show(self):
        self.side, flipped = self.np_random.integers(3), self.np_random.integers(2, size=1)
        if self.shown_as == "image":
            image = self.np_random.integers(40, size=(18, 18, 3), dtype=np.uint8)
            image[:, 6 * self.side : 6 * self.side + 6, 1] = 255
            return image
        sign = 7 + (2 - self.side if flipped else self.side)
        return {"sign": (sign, flipped), "x": np.float32(self.np_random.uniform(0, 9, 2))}


class Masked(gym.Env):
    """Action k pays k, and a random two of the four are legal. An illegal one raises."""

    action_space = Discrete(4)

    def __init__(self, source="info"):
        self.source = source
        self.observation_space = (
            Dict({"action_mask": MultiBinary(4), "steps": Box(0, 9)})
            if source == "observation"
            else Box(0, 9)
        )
        if source == "method":
            self.action_masks = lambda: self.mask.astype(bool).tolist()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.show()

    def step(self, action):
        assert self.mask[action], "an illegal action"
        best, self.steps = self.mask.nonzero()[0].max(), self.steps + 1
        observation, info = self.show()
        return (
            observation,
            float(action),
            self.steps == 3,
            False,
            info | {"is_success": action == best},
        )

    def show(self):
        self.mask = self.np_random.permutation(np.int8([1, 1, 0, 0])) * (self.steps < 3)
        steps = np.float32([self.steps])
        if self.source == "observation":
            return {"action_mask": self.mask, "steps": steps}, {}
        return steps, {"action_mask": self.mask} if self.source == "info" else {}
