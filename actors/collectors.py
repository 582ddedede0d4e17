"""Collectors: weights in, rows out."""

from typing import Protocol

import numpy as np

from perilune_core.arrays import Arrays
from perilune_core.policy import Policy
from perilune_core.returns import n_step_windows
from perilune_core.settings import RunSettings
from perilune_core.spaces import Spaces
from perilune_core.weights import Weights

from .environment_pool import EnvironmentPool
from .exploration import KINDS, decayed, ladder


class Collector(Protocol):
    """Turns environment steps into a table's rows: transitions, rollouts, gradients or returns."""

    @property
    def episodes(self) -> int: ...

    def share_with(self, workers: int) -> None:
        """The run has this many workers from now on."""

    def prepare(self, weights: Weights | None, env_steps: int) -> None:
        """Act on these weights from now on; on none, uniformly at random."""

    def advance(self, limit: int) -> int:
        """Take a few steps, `limit` at most, and say how many."""

    def take(self, final: bool) -> Arrays:
        """The rows that are complete; with `final`, all that the steps so far can give."""

    def close(self) -> None: ...


class TransitionCollector:
    """n-step transitions: one row for each step, whose window stays within its episode."""

    def __init__(
        self, settings: RunSettings, spaces: Spaces, index: int, rng: np.random.Generator
    ) -> None:
        self._algorithm, self._spaces, self._rng = settings.algorithm, spaces, rng
        exploration, workers = settings.algorithm.exploration, settings.workers
        self._pool = EnvironmentPool(settings.env, spaces, rng)
        self._exploration = KINDS[exploration.kind](workers.envs, rng)
        self._settings, self._index = settings, index
        self._policy: Policy | None = None
        self._steps: list[Arrays] = []
        self._env_steps = 0
        self.share_with(workers.count)

    @property
    def episodes(self) -> int:
        return self._pool.episodes

    def share_with(self, workers: int) -> None:
        """An environment that is not needed now waits in mid-episode."""
        envs = self._settings.envs_per_worker(workers)
        self._pool.grow_to(envs)
        self._ladder = ladder(self._algorithm.exploration, self._index, workers, envs)
        self._scales = decayed(self._algorithm.exploration, self._ladder, self._env_steps)

    def prepare(self, weights: Weights | None, env_steps: int) -> None:
        self._policy, self._env_steps = None if weights is None else Policy(weights), env_steps
        self._scales = decayed(self._algorithm.exploration, self._ladder, env_steps)

    def advance(self, limit: int) -> int:
        pool, count = self._pool, min(limit, len(self._scales))
        if self._policy is None:
            actions = self._spaces.actions.random(self._rng, count)
        else:
            actions = self._exploration.act(
                self._policy, pool.observations[:count], self._scales[:count], pool.starts[:count]
            )
        self._steps.append(pool.step(actions))
        return count

    def take(self, final: bool) -> Arrays:
        if not self._steps:
            return {}
        steps = {name: np.concatenate([s[name] for s in self._steps]) for name in self._steps[0]}
        order = steps["env"].argsort(kind="stable")
        steps = {name: column[order] for name, column in steps.items()}

        n, clip = self._algorithm.n_step, self._algorithm.reward_clip or np.inf
        newest = np.diff(steps["env"], append=-1) != 0
        discount = np.where(steps["terminated"], 0.0, self._algorithm.gamma)
        reward, discount, end = n_step_windows(
            steps["reward"].astype(np.float64).clip(-clip, clip),
            discount,
            steps["ended"] | newest,
            n,
        )
        complete = final | steps["ended"][end] | (end - np.arange(len(end)) == n - 1)
        self._steps = [{name: column[~complete] for name, column in steps.items()}]
        return {
            "observation": steps["observation"][complete],
            "action": steps["action"][complete].astype(self._spaces.actions.column.dtype),
            "reward": reward[complete].astype(np.float32),
            "discount": discount[complete].astype(np.float32),
            "next_observation": steps["next_observation"][end[complete]],
        }

    def close(self) -> None:
        self._pool.close()
