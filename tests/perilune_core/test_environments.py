import gymnasium as gym
import numpy as np
import pytest

from perilune_core.environments import make_env
from perilune_core.settings import EnvSettings


class InPlace(gym.Env):
    observation_space, action_space = gym.spaces.Box(0, 9, (1,)), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.state = np.zeros(1, np.float32)
        return self.state, {}

    def step(self, action):
        self.state += 1
        return self.state, 0.0, False, False, {}


@pytest.mark.parametrize(
    "stacking", [{"frame_stack": 3}, {"wrappers": [{"FrameStackObservation": {"stack_size": 3}}]}]
)
def test_a_stack_keeps_the_past_of_an_observation_that_is_changed_in_place(stacking):
    env = make_env(EnvSettings(id=f"{__file__}:InPlace", **stacking))
    env.reset()
    assert [env.step(0)[0].ravel().tolist() for _ in range(3)] == [[0, 0, 1], [0, 1, 2], [1, 2, 3]]
