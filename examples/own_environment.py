"""A thermostat, with a Dict observation and an action in its own units.

perilune check examples/own_environment.py:Thermostat
perilune train --env examples/own_environment.py:Thermostat --steps 30000
python examples/own_environment.py
"""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

Observation = dict[str, Any]


class Thermostat(gym.Env[Observation, Any]):
    """Hold a room at its target for 30 minutes. An open window lets the heat out faster."""

    def __init__(self, target: float = 21.0) -> None:
        self.target = target
        self.observation_space = spaces.Dict(
            celsius=spaces.Box(-20, 60, (1,)), window_open=spaces.Discrete(2)
        )
        self.action_space = spaces.Box(0, 3000, (1,))  # watts

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        self.celsius, self.minutes = self.np_random.uniform(17, 25), 0
        self.window_open = int(self.np_random.integers(2))
        return self._observation(), {}

    def step(self, action: Any) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        leak = 0.1 if self.window_open else 0.04
        self.celsius += float(action[0]) / 1000 - leak * (self.celsius - 5)
        self.celsius, self.minutes = min(self.celsius, 60), self.minutes + 1
        error = abs(self.celsius - self.target)
        return self._observation(), -error, False, self.minutes == 30, {"is_success": error < 0.5}

    def _observation(self) -> Observation:
        return {"celsius": np.array([self.celsius], np.float32), "window_open": self.window_open}


if __name__ == "__main__":
    import perilune

    run = perilune.train(env=lambda: Thermostat(target=19), steps=30_000)
    for window_open in (0, 1):
        watts = run.policy().act({"celsius": [19], "window_open": window_open})
        print(f"at 19 °C with window_open={window_open}: {watts[0]:.0f} W")
