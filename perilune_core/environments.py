"""Making a Gymnasium environment from its settings, and reading its spaces."""

import importlib.util
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import gymnasium as gym
import numpy as np

from perilune_core.arrays import Column
from perilune_core.errors import BadInput
from perilune_core.settings import EnvSettings
from perilune_core.spaces import Actions, ContinuousActions, DiscreteActions, Spaces

Env = gym.Env[Any, Any]


def runs_user_code(env_id: str) -> bool:
    return ":" in env_id


def absolute(env_id: str) -> str:
    """The same id, valid from any working directory."""
    source, _, name = env_id.rpartition(":")
    return f"{Path(source).expanduser().resolve()}:{name}" if source.endswith(".py") else env_id


def make_env(settings: EnvSettings) -> Env:
    source, _, name = settings.id.rpartition(":")
    if source.endswith(".py"):
        factory: Callable[..., Env] = getattr(_import_file(Path(source)), name)
        return factory(**settings.kwargs)
    if source:
        _make_importable(Path.cwd())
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


def _make_importable(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))


@cache
def _import_file(path: Path) -> ModuleType:
    _make_importable(path.parent)  # as Python does for a script, so that it finds its siblings
    spec = importlib.util.spec_from_file_location(f"perilune_env_{path.stem}", path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
