"""A thermostat, with a Dict observation and an action in its own units.

perilune check examples/own_environment.py:thermostat
perilune train --env examples/own_environment.py:thermostat --steps 30000
python examples/own_environment.py
"""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

Observation = dict[str, Any]


class Room(gym.Env[Observation, Any]):
    """Hold it at its target. An open window lets the heat out faster."""

    def __init__(self, target: float) -> None:
        self.target = target
        self.observation_space = spaces.Dict(
            celsius=spaces.Box(-20, 60, (1,)), window_open=spaces.Discrete(2)
        )
        self.action_space = spaces.Box(0, 3000, (1,))  # watts

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        self.celsius = self.np_random.uniform(17, 25)
        self.window_open = int(self.np_random.integers(2))
        return self._observation(), {}

    def step(self, action: Any) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        leak = 0.1 if self.window_open else 0.04
        self.celsius += float(action[0]) / 1000 - leak * (self.celsius - 5)
        self.celsius = min(self.celsius, 60)
        error = abs(self.celsius - self.target)
        return self._observation(), -error, False, False, {"is_success": error < 0.5}

    def _observation(self) -> Observation:
        return {"celsius": np.array([self.celsius], np.float32), "window_open": self.window_open}


def thermostat(target: float = 21.0) -> gym.Env[Observation, Any]:
    """For 30 minutes. The evaluator can step on past a TimeLimit, as the Q-bias needs."""
    return gym.wrappers.TimeLimit(Room(target), 30)


if __name__ == "__main__":
    import perilune

    near_sighted = {"algorithm.gamma": 0.9}  # a room forgets its heat within minutes
    run = perilune.train(env=lambda: thermostat(target=19), steps=30_000, settings=near_sighted)
    for window_open in (0, 1):
        watts = run.policy().act({"celsius": [19], "window_open": window_open})
        print(f"at 19 °C with window_open={window_open}: {watts[0]:.0f} W")
