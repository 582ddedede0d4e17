"""Making a Gymnasium environment from its settings, and reading its spaces."""

from typing import Any

import gymnasium as gym
import numpy as np

from perilune_core import user_code
from perilune_core.arrays import Column
from perilune_core.errors import BadInput
from perilune_core.settings import EnvSettings
from perilune_core.spaces import Actions, ContinuousActions, DiscreteActions, Spaces

Env = gym.Env[Any, Any]


def make_env(settings: EnvSettings) -> Env:
    if user_code.file_of(settings.id):
        return user_code.load(settings.id)(**settings.kwargs)
    if source := settings.id.rpartition(":")[0]:
        user_code.import_source(source)
    return gym.make(settings.id, **{"disable_env_checker": True, **settings.kwargs})


def read_spaces(settings: EnvSettings) -> Spaces:
    """Make the environment once, so that whatever is wrong with it is said before a run starts."""
    try:
        env = make_env(settings)
        observations, actions = env.observation_space, env.action_space
        env.close()
    except Exception as error:
        raise BadInput(
            f"cannot make the environment {settings.id!r}: {type(error).__name__}: {error}\n"
            "Give a Gymnasium id, module:Id or path/to/file.py:name, and check env.kwargs."
        ) from error
    return Spaces(_observation_column(observations), _actions(actions))


def _observation_column(space: gym.Space[Any]) -> Column:
    if not isinstance(space, gym.spaces.Box):
        raise BadInput(
            f"observations must be a Box, not {space}: "
            "wrap the environment in gymnasium.wrappers.FlattenObservation"
        )
    return Column("uint8" if space.dtype == np.uint8 else "float32", space.shape)


def _actions(space: gym.Space[Any]) -> Actions:
    if isinstance(space, gym.spaces.Discrete):
        return DiscreteActions(int(space.n), int(space.start))
    if not isinstance(space, gym.spaces.Box) or space.low.dtype.kind != "f":
        raise BadInput(f"actions must be Discrete or a Box of floats, not {space}")
    if not space.is_bounded():
        raise BadInput(f"the action space {space} is unbounded: give it a finite low and high")
    return ContinuousActions(space.low, space.high)
