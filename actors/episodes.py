"""Evaluation episodes, flown side by side and on past the time limit."""

import sys
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym
import numpy as np

from perilune_core.arrays import Array, Arrays, concatenate
from perilune_core.environments import Env, make_env, observe
from perilune_core.settings import EnvSettings
from perilune_core.spaces import Spaces

from .environment_pool import require_finite

# An environment with no limit of its own may never end under a good policy.
FALLBACK_LIMIT = 100_000

# From a layout's rows to the policy's features, its actions and their log-densities.
Act = Callable[[Arrays], tuple[Array, Array, Array]]


@dataclass
class Episode:
    """Features and actions stop at the time limit; the other lists go on past it."""

    features: list[Array] = field(default_factory=list)
    actions: list[Array] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)
    log_densities: list[float] = field(default_factory=list)
    terminated: bool = False
    cut_short: bool = False  # the environment itself would go no further
    success: bool | None = None

    @property
    def length(self) -> int:
        return len(self.features)

    @property
    def total_reward(self) -> float:
        return sum(self.rewards[: self.length])


class _Flight:
    def __init__(self, settings: EnvSettings, spaces: Spaces, seed: int, tail: int) -> None:
        # A new environment each time: some keep state through a seeded reset.
        self.env, self.episode = make_env(settings), Episode()
        self._limits, self._tail, self._within = _lift_time_limits(self.env), tail, True
        self._layout, self.rows = spaces.layout, spaces.layout.empty(1)
        observe(self._layout, self.rows, 0, self.env, *self.env.reset(seed=seed))

    def advance(self, features: Array, action: Array, log_density: float, env_action: Any) -> bool:
        """Take one step, and say whether there is another."""
        episode, within = self.episode, self._within
        if within:
            episode.features.append(features)
            episode.actions.append(action)
        try:
            observation, reward, terminated, truncated, info = self.env.step(env_action)
        except Exception:
            if within:
                raise
            episode.cut_short = True  # nothing promises that it can go on past its limit
            return False
        # A wrapper counts its own steps, which under action repeat are more than ours.
        self._within = (bool(self._limits) or episode.length < FALLBACK_LIMIT) and all(
            (wrapper._elapsed_steps or 0) < limit for wrapper, limit in self._limits
        )
        try:
            observe(
                self._layout, self.rows, 0, self.env, observation, info, terminated or truncated
            )
            require_finite("observation", self.rows.get("observation", 0))
        except ValueError:
            if self._within:
                raise
            truncated = True
        episode.rewards.append(np.asarray(reward, float).item())
        episode.log_densities.append(log_density)
        episode.terminated = bool(terminated)
        episode.cut_short = bool(truncated and not terminated)
        if within and (terminated or truncated or not self._within):
            episode.success = _succeeded(self.env, episode, info)
        more = self._within or len(episode.rewards) < episode.length + self._tail
        return more and not (terminated or truncated)


def fly(
    settings: EnvSettings,
    spaces: Spaces,
    act: Act,
    seeds: Sequence[int],
    tail: int,
    at_once: int,
    watch: Callable[[Env], None] = lambda _: None,
) -> Generator[None, None, list[Episode]]:
    """One episode for each seed, up to `tail` steps past the time limit. Yields between steps.

    `watch` sees the environment after its reset, and after each step within the limit.
    """
    episodes: list[Episode] = []
    flying: list[_Flight] = []
    try:
        while flying or len(episodes) < len(seeds):
            if len(flying) < at_once and len(episodes) < len(seeds):
                flying.append(_Flight(settings, spaces, seeds[len(episodes)], tail))
                episodes.append(flying[-1].episode)
                watch(flying[-1].env)
            else:
                rows = concatenate([flight.rows for flight in flying])
                require_finite("observation", rows.get("observation", 0))
                features, actions, log_densities = act(rows)
                env_actions = spaces.actions.each_for_env(actions)
                moves = zip(features, actions, log_densities, env_actions, strict=True)
                for flight, move in zip(list(flying), moves, strict=True):
                    length, more = flight.episode.length, flight.advance(*move)
                    if flight.episode.length > length:
                        watch(flight.env)
                    if not more:
                        flying.remove(flight)
                        flight.env.close()
                        require_finite("reward", sum(flight.episode.rewards))
            yield
    finally:
        for flight in flying:
            flight.env.close()
    return episodes


def _lift_time_limits(env: Env) -> list[tuple[gym.wrappers.TimeLimit[Any, Any], int]]:
    """Keep the TimeLimit wrappers from ending an episode. Returns each with the limit it had."""
    limits = []
    while isinstance(env, gym.Wrapper):
        if isinstance(env, gym.wrappers.TimeLimit):
            limits.append((env, env._max_episode_steps))
            env._max_episode_steps = sys.maxsize
        env = env.env
    return limits


def _succeeded(env: Env, episode: Episode, info: dict[str, Any]) -> bool | None:
    lander = getattr(env.unwrapped, "lander", None)
    if type(env.unwrapped).__name__ == "LunarLander" and lander is not None:
        return episode.terminated and not lander.awake  # Box2D puts a body at rest to sleep
    if "is_success" in info:
        return bool(info["is_success"])
    threshold = env.spec.reward_threshold if env.spec else None
    return None if threshold is None else episode.total_reward >= threshold
