"""Small environments whose right answers are known."""

import ctypes
import os
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete


class Counter(gym.Env):
    """Observes [step, a number that names the episode]. Every reward is 1."""

    observation_space = Box(0, np.inf, (2,))
    action_space = Box(np.float32([0, 10]), np.float32([1, 30]))

    def __init__(self, length=3, ending="terminated"):
        self.length, self.ending = length, ending
        self.state = np.zeros(2, np.float32)  # reused, as many real environments do

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state[:] = 0, self.np_random.integers(2**24)
        return self.state, {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.state[0] += 1
        over = self.state[0] >= self.length
        return (
            self.state,
            1.0,
            over and self.ending == "terminated",
            over and self.ending == "truncated",
            {},
        )


def endless(limit=100):
    return gym.wrappers.TimeLimit(Counter(ending=None), limit)


class Sticky(Counter):
    """Its rewards depend on how often it has been reset, whatever the seed."""

    resets = 0

    def reset(self, **arguments):
        self.resets += 1
        return super().reset(**arguments)

    def step(self, action):
        state, _, *rest = super().step(action)
        return state, float(state[1]) + self.resets, *rest


class Homing(gym.Env):
    """Steer a point to the origin in 10 steps. The best return is near -0.3, random play's -6."""

    def __init__(self, discrete=False, dtype="float32", length=10):
        self.length = length
        self.observation_space = Box(-5, 5, (1,), dtype)
        self.action_space = Discrete(3, start=-1) if discrete else Box(-2, 2, (1,), dtype)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.steps = self.np_random.uniform(-1, 1), 0
        return np.array([self.x], self.observation_space.dtype), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.x = min(max(self.x + 0.2 * float(np.sum(action)), -5), 5)
        self.steps += 1
        observation = np.array([self.x], self.observation_space.dtype)
        return (
            observation,
            -abs(self.x),
            False,
            self.steps == self.length,
            {"is_success": abs(self.x) < 0.2},
        )


def timed_homing():
    """The same, but with a limit that an evaluator can fly past."""
    return gym.wrappers.TimeLimit(Homing(length=None), 10)


class Pixels(Homing):
    def __init__(self):
        super().__init__()
        self.observation_space = Box(0, 255, (4, 4, 3), np.uint8)

    def reset(self, **arguments):
        super().reset(**arguments)
        return self.observation_space.low + 200, {}

    def step(self, action):
        self.steps += 1
        return self.observation_space.low + 200, 1.0, False, self.steps == 10, {}


class Clock(Counter):
    """Good for 5 steps."""

    observation_space = Discrete(6)

    def __init__(self, how):
        self.how = how

    def reset(self, **arguments):
        self.time = 0
        return 0, {}

    def step(self, action):
        self.time += 1
        assert self.time <= 5 or self.how != "raise"
        return self.time, 1.0, False, False, {}


def clock(how):
    return gym.wrappers.TimeLimit(Clock(how), 5)


class Unseeded(Homing):
    def reset(self, **arguments):
        super().reset(**arguments)
        return np.float32([10 + np.random.random()]), {}


class Unbounded(Homing):
    def __init__(self):
        super().__init__()
        self.action_space = Box(-np.inf, np.inf, (1,))


class Brittle(Homing):
    wear = 0

    def step(self, action):
        self.wear += 1
        if self.wear == 70:
            raise RuntimeError("worn out")
        return super().step(action)


class Repeated(gym.Wrapper):
    """Each action is taken 4 times, under a limit of 100 inner steps."""

    def __init__(self):
        super().__init__(endless())

    def step(self, action):
        *_, last = [self.env.step(action) for _ in range(4)]
        return last


class Faulty(Homing):
    """Misbehaves as a file in `folder` says: `all`, or one named by this process's id."""

    def __init__(self, folder):
        super().__init__()
        self.folder, self.hoard = Path(folder), []

    def reset(self, **arguments):
        orders = (self.folder / name for name in ("all", str(os.getpid())))
        self.fault = next((order.read_text() for order in orders if order.exists()), None)
        return super().reset(**arguments)

    def step(self, action):
        observation, reward, *rest = super().step(action)
        match self.fault:
            case "raise":
                raise RuntimeError("the engine fell off")
            case "segfault":
                ctypes.string_at(0)
            case "slow":
                time.sleep(0.02)
            case "hang":
                time.sleep(600)
            case "leak" if len(self.hoard) < 100:
                self.hoard.append(b"x" * 1_000_000)
            case "nan observation":
                observation[:] = np.nan
            case "nan reward":
                reward = np.nan
            case "huge reward":
                reward = 1e37
        return observation, reward, *rest

    def close(self):
        if (self.folder / "slow close").exists():
            time.sleep(0.6)
        (self.folder / f"closed-{os.getpid()}").touch()


gym.register("ToyHoming-v0", Homing)
