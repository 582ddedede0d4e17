"""Making a Gymnasium environment from its settings, and reading what it returns."""

import copy
from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from perilune_core import user_code
from perilune_core.arrays import Arrays
from perilune_core.errors import BadInput, did_you_mean
from perilune_core.layout import MASK_KEY, Layout
from perilune_core.settings import EnvSettings

Env = gym.Env[Any, Any]
_REMEMBERING = ("FrameStackObservation", "DelayObservation")


def make_env(settings: EnvSettings) -> Env:
    env: Env
    if user_code.names_object(settings.id):
        env = user_code.load(settings.id)(**settings.kwargs)
    else:
        if source := settings.id.rpartition(":")[0]:
            user_code.import_source(source)
        env = gym.make(settings.id, **{"disable_env_checker": True, **settings.kwargs})
    for wrapper in settings.wrappers:
        env = _wrapped(env, _wrapper(wrapper.name), **wrapper.kwargs)
    if settings.frame_stack > 1:
        env = _wrapped(env, gym.wrappers.FrameStackObservation, stack_size=settings.frame_stack)
    return env


def _wrapped(inner: Env, wrapper: Any, /, **kwargs: Any) -> Env:
    """Some keep past observations by reference, and an environment may write over its own."""
    if getattr(wrapper, "__name__", "") in _REMEMBERING:
        inner = gym.wrappers.TransformObservation(inner, copy.deepcopy, inner.observation_space)
    return wrapper(inner, **kwargs)


def _wrapper(name: str) -> Any:
    if ":" in name:
        return user_code.load(name)
    known = [each for each in gym.wrappers.__all__ if each[0].isupper()]
    if name not in known:
        raise BadInput(f"env.wrappers: Gymnasium has no {name}. {did_you_mean(name, known)}")
    return getattr(gym.wrappers, name)


def offered_mask(source: str, env: Env, observation: Any, info: dict[str, Any]) -> Any:
    """None if the environment has no action mask there."""
    if source == "method":
        offers = env.has_wrapper_attr("action_masks") if isinstance(env, gym.Env) else False
        return env.get_wrapper_attr("action_masks")() if offers else None
    holder = {"observation": observation, "info": info}.get(source)
    mask: Any = holder.get(MASK_KEY) if isinstance(holder, Mapping) else None
    size = getattr(env.action_space, "n", None)
    stacked = source == "observation" and np.ndim(mask) > 1 and np.size(mask[-1]) == size
    return mask[-1] if stacked else mask


def observe(
    layout: Layout, rows: Arrays, at: int, env: Env, observation: Any, info: Any, over: bool = False
) -> None:
    """Store what `reset` or `step` returned. Once it is `over`, no action need be legal."""
    layout.put(rows, at, observation)
    if layout.mask_from:
        mask = offered_mask(layout.mask_from, env, observation, info)
        usable = mask is not None and np.any(mask)
        if not (usable or over):
            raise ValueError("the environment offers no legal action, yet its episode goes on")
        rows["mask"][at] = np.ravel(mask) if usable else True
