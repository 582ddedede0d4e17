"""Reads a Gymnasium environment's spaces as Perilune's own."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np

from perilune_core.environments import Env, make_env, offered_mask
from perilune_core.errors import BadInput
from perilune_core.layout import MASK_KEY, Layout, Leaf
from perilune_core.settings import EnvSettings
from perilune_core.spaces import (
    Actions,
    ContinuousActions,
    DiscreteActions,
    FactoredActions,
    Spaces,
)

# A smaller picture is read as a flat list of values.
MIN_IMAGE_SIDE, MAX_CHANNELS = 16, 32
_TRIAL_STEPS = 8
_STATEFUL = {
    "NormalizeObservation": "normalize_observations=true",
    "NormalizeReward": "reward_scale=auto",
}


def read_spaces(settings: EnvSettings, for_new_run: bool = False) -> Spaces:
    """Make the environment once, so that whatever is wrong with it is said before a run starts."""
    try:
        with contextlib.closing(make_env(settings)) as env:
            if for_new_run:
                _require_stateless(env)
            return _spaces(env, settings)
    except BadInput:
        raise
    except Exception as error:
        raise BadInput(
            f"cannot make the environment {settings.id!r}: {type(error).__name__}: {error}\n"
            "Give a Gymnasium id, module:Id or path/to/file.py:name, and check env.kwargs."
        ) from error


def _require_stateless(env: Env) -> None:
    while isinstance(env, gym.Wrapper):
        if instead := _STATEFUL.get(type(env).__name__):
            raise BadInput(
                f"the statistics of {type(env).__name__} would differ between processes, and not "
                f"be saved: take that wrapper off, and use --set algorithm.{instead}"
            )
        env = env.env


def _spaces(env: Env, settings: EnvSettings) -> Spaces:
    actions = _actions(env.action_space)
    layout = Layout(tuple(_leaves(env.observation_space, (), settings.images)))
    if not layout.columns:
        raise BadInput(f"the observation space {env.observation_space} holds nothing")
    if isinstance(actions, DiscreteActions) and settings.action_mask:
        observation, info = env.reset(seed=0)
        for source in ("observation", "info", "method"):
            if (mask := offered_mask(source, env, observation, info)) is not None:
                if np.size(mask) != actions.size:
                    raise BadInput(
                        f"the environment's {MASK_KEY} has {np.size(mask)} values for "
                        f"{actions.size} actions: mend it, or set env.action_mask=false"
                    )
                layout = replace(layout, mask_from=source, mask_size=actions.size)
                break
    return Spaces(_with_new_planes(layout, env, actions) if layout.images else layout, actions)


def _leaves(space: gym.Space[Any], path: tuple[str | int, ...], images: bool) -> Iterator[Leaf]:
    kinds = gym.spaces
    if isinstance(space, kinds.Dict | kinds.Tuple):
        parts = space.items() if isinstance(space, kinds.Dict) else enumerate(space.spaces)
        for key, part in parts:
            if not isinstance(key, str | int):
                raise BadInput(f"the observation's key {key!r} cannot be stored: use text for keys")
            yield from _leaves(part, (*path, key), images)
    elif isinstance(space, kinds.Discrete):
        yield Leaf(path, (), "int32", (int(space.n),), (int(space.start),))
    elif isinstance(space, kinds.MultiDiscrete):
        sizes, starts = (tuple(each.ravel().tolist()) for each in (space.nvec, space.start))
        yield Leaf(path, space.shape, "int32", sizes, starts)
    elif isinstance(space, kinds.MultiBinary):
        yield Leaf(path, tuple(map(int, space.shape)))
    elif isinstance(space, kinds.Box):
        plain = Leaf(path, space.shape, "uint8" if space.dtype == np.uint8 else "float32")
        yield (_image(space, path) if images else None) or plain
    else:
        raise BadInput(
            f"a network cannot read the observation {space}: turn it into a Box, Discrete, "
            "MultiDiscrete or MultiBinary with gymnasium.wrappers.TransformObservation"
        )


def _image(space: gym.spaces.Box, path: tuple[str | int, ...]) -> Leaf | None:
    """[height, width], with channels before or after, and a stack of frames before all."""
    shape, axes = space.shape, tuple(range(len(space.shape)))
    if not 2 <= len(shape) <= 4:
        return None
    if len(shape) > 2 and shape[-1] < min(*shape[-3:-1], MAX_CHANNELS):
        axes = (*axes[:-3], axes[-1], axes[-3], axes[-2])
    gain = 0.0
    if space.dtype != np.uint8:
        tops = [top for top in (1, 255) if (space.high == top).all() and not space.low.any()]
        if not tops or (len(shape) == 2 and tops == [1]):  # such a matrix is seldom a picture
            return None
        gain = 255 / tops[0]
    leaf = Leaf(path, shape, "uint8", axes=axes, gain=gain)
    return leaf if min(leaf.planes[1:]) >= MIN_IMAGE_SIDE else None


def _with_new_planes(layout: Layout, env: Env, actions: Actions) -> Layout:
    """In a stack of frames each step only shifts in a few planes. That sizes the buffer."""
    rows, count = layout.empty(_TRIAL_STEPS + 1), 1
    (observation, info), rng, over = env.reset(seed=0), np.random.default_rng(0), False
    layout.put(rows, 0, observation)
    while count <= _TRIAL_STEPS and not over:
        mask = offered_mask(layout.mask_from, env, observation, info)
        action = actions.random(rng, 1, None if mask is None else np.reshape(mask, (1, -1)) != 0)
        observation, _, terminated, truncated, info = env.step(actions.each_for_env(action)[0])
        layout.put(rows, count, observation)
        count, over = count + 1, terminated or truncated
    measured = {}
    for name, leaf in layout.images.items():
        before, after, planes = rows[name][: count - 1], rows[name][1:count], leaf.planes[0]
        shifts = (s for s in range(1, planes) if (before[:, s:] == after[:, :-s]).all())
        measured[leaf] = replace(leaf, new_planes=next(shifts, planes))
    return replace(layout, leaves=tuple(measured.get(leaf, leaf) for leaf in layout.leaves))


def _actions(space: gym.Space[Any]) -> Actions:
    if isinstance(space, gym.spaces.Discrete):
        return DiscreteActions(int(space.n), int(space.start), np.dtype(space.dtype))
    if isinstance(space, gym.spaces.MultiDiscrete):
        return FactoredActions(space.nvec.astype(np.int64), space.start)
    if isinstance(space, gym.spaces.MultiBinary):
        return FactoredActions(np.full(space.shape, 2), np.zeros(space.shape, np.int8))
    if not isinstance(space, gym.spaces.Box):
        raise BadInput(
            f"actions must be a Box, Discrete, MultiDiscrete or MultiBinary, not {space}: "
            "map one of those to it with gymnasium.wrappers.TransformAction"
        )
    if not space.is_bounded():
        raise BadInput(f"the action space {space} is unbounded: give it a finite low and high")
    return ContinuousActions(space.low, space.high)
