"""Tries an environment with random actions, and notes where it breaks Gymnasium's rules."""

import contextlib
import copy
import time
import warnings
from collections.abc import Generator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from perilune_core.environments import Env, make_env, observe
from perilune_core.settings import EnvSettings
from perilune_core.spaces import Spaces

from .environment_pool import require_finite

EPISODES, SECONDS, SEEDED_STEPS = 10, 3.0, 20


@dataclass
class Findings:
    observations: str = ""  # the spaces, as Gymnasium prints them
    actions: str = ""
    steps: int = 0
    step_seconds: float = 0.0  # resets included
    terminated: int = 0
    truncated: int = 0
    returns: list[float] = field(default_factory=list)
    outside_space: str | None = None  # the first observation that was
    repeats: bool = True  # the same seed and actions give the same episode
    varies: bool = True  # another seed gives another


def inspect(settings: EnvSettings, spaces: Spaces) -> Generator[None, None, Findings]:
    """Raises what a worker would raise. Yields between steps."""
    found, openings = Findings(), []
    for seed in (1, 2, 1):
        with contextlib.closing(make_env(settings)) as env:
            openings.append((yield from _episode(env, spaces, seed, Findings(), SEEDED_STEPS)))
    found.repeats = data_equivalence(openings[0], openings[2], exact=True)
    found.varies = not data_equivalence(openings[0], openings[1], exact=True)
    deadline = time.monotonic() + SECONDS
    with contextlib.closing(make_env(settings)) as env:
        found.observations, found.actions = map(_brief, (env.observation_space, env.action_space))
        while len(found.returns) < EPISODES and time.monotonic() < deadline:
            yield from _episode(env, spaces, len(found.returns), found, deadline=deadline)
    return found


def _episode(
    env: Env, spaces: Spaces, seed: int, found: Findings, kept: int = 0, deadline: float = np.inf
) -> Generator[None, None, list[Any]]:
    """With `kept`, it stops after that many steps and returns what they gave."""
    rows, rng, total, seen = spaces.layout.empty(1), np.random.default_rng(0), 0.0, list[Any]()
    began, terminated, truncated, reward = time.perf_counter(), False, False, 0.0
    observation, info = env.reset(seed=seed)
    while True:
        found.step_seconds += time.perf_counter() - began
        shaped = spaces.layout.batch_size(observation) is None
        if not shaped:
            raise ValueError("the environment returned a batch of observations, not one")
        observe(spaces.layout, rows, 0, env, observation, info, terminated or truncated)
        require_finite("observation", rows.get("observation", 0))
        with warnings.catch_warnings(action="ignore"):
            if not found.outside_space and observation not in env.observation_space:
                found.outside_space = _brief(observation)
        seen += [copy.deepcopy((observation, reward))] if kept else []
        if terminated or truncated:
            found.terminated += bool(terminated)
            found.truncated += not terminated
            found.returns.append(total)
        if terminated or truncated or len(seen) > kept or time.monotonic() > deadline:
            return seen
        yield
        [action] = spaces.actions.each_for_env(spaces.actions.random(rng, 1, rows.get("mask")))
        began = time.perf_counter()
        observation, value, terminated, truncated, info = env.step(action)
        require_finite("reward", reward := np.asarray(value, float).item())
        found.steps, total = found.steps + 1, total + reward


def _brief(value: object) -> str:
    return " ".join(repr(value).split())[:200]
