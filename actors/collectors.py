"""Collectors: weights in, rows out."""

from typing import Protocol

import numpy as np

from perilune_core.arrays import Arrays, concatenate
from perilune_core.policy import Policy
from perilune_core.returns import n_step_windows
from perilune_core.settings import RunSettings
from perilune_core.spaces import Spaces
from perilune_core.weights import Weights

from .environment_pool import EnvironmentPool
from .exploration import KINDS, decayed, ladder


class Pool(Protocol):
    """What a collector steps."""

    steps: int
    episodes: int

    def close(self) -> None: ...


class Collector(Protocol):
    """Turns environment steps into a table's rows: transitions, rollouts, positions and so on."""

    @property
    def pool(self) -> Pool: ...

    def share_with(self, workers: int) -> None:
        """The run has this many workers from now on."""

    def prepare(self, weights: Weights | None, env_steps: int) -> None:
        """Act on these weights from now on; on none, uniformly at random."""

    def advance(self, limit: int) -> int:
        """Take a few steps towards `limit` pieces of work, and say how many that completed."""

    def take(self, final: bool) -> Arrays:
        """The rows that are complete; with `final`, all that the steps so far can give."""


def acting_policy(settings: RunSettings, weights: Weights) -> Policy:
    return Policy(weights, settings.algorithm.encoder, settings.learner.precision_on("cpu"))


class TransitionCollector:
    """n-step transitions: one row for each step, whose window stays within its episode."""

    def __init__(
        self, settings: RunSettings, spaces: Spaces, index: int, rng: np.random.Generator
    ) -> None:
        self._algorithm, self._spaces, self._rng = settings.algorithm, spaces, rng
        exploration, workers = settings.algorithm.exploration, settings.workers
        self.pool = EnvironmentPool(settings, spaces, rng)
        self._exploration = KINDS[exploration.kind](workers.envs, rng)
        self._settings, self._index = settings, index
        self._weights: Weights | None = None
        self._policy: Policy | None = None
        self._steps: list[Arrays] = []
        self._env_steps = 0
        self.share_with(workers.count)

    def share_with(self, workers: int) -> None:
        """An environment that is not needed now waits in mid-episode."""
        envs = self._settings.envs_per_worker(workers)
        self.pool.grow_to(envs)
        self._ladder = ladder(self._algorithm.exploration, self._index, workers, envs)
        self._scales = decayed(self._algorithm.exploration, self._ladder, self._env_steps)

    def prepare(self, weights: Weights | None, env_steps: int) -> None:
        if weights is not self._weights:
            self._policy = acting_policy(self._settings, weights) if weights else None
        self._weights, self._env_steps = weights, env_steps
        self._scales = decayed(self._algorithm.exploration, self._ladder, env_steps)

    def advance(self, limit: int) -> int:
        pool, count = self.pool, min(limit, len(self._scales))
        rows = pool.rows(slice(count))
        if self._policy is None:
            actions = self._spaces.actions.random(self._rng, count, rows.get("mask"))
        else:
            inputs, scales = self._policy.read(rows), self._scales[:count]
            actions = self._exploration.act(self._policy, inputs, scales, pool.starts[:count])
        self._steps.append(pool.step(actions, slice(count)))
        return count

    def take(self, final: bool) -> Arrays:
        if not self._steps:
            return {}
        # Observations may be large, so they stay in the order of time until they are picked.
        steps = concatenate(self._steps)
        order = steps["env"].argsort(kind="stable")
        ended, newest = steps["ended"][order], np.diff(steps["env"][order], append=-1) != 0

        n, reward = self._algorithm.n_step, steps["reward"][order].astype(np.float64)
        discount = np.where(steps["terminated"][order], 0.0, self._algorithm.gamma)
        reward, discount, end = n_step_windows(reward, discount, ended | newest, n)
        complete = final | ended[end] | (end - np.arange(len(end)) == n - 1)
        self._steps = [{name: column[order[~complete]] for name, column in steps.items()}]

        first, last = order[complete], order[end[complete]]
        sums = {"reward": reward[complete], "discount": discount[complete]}
        return {
            name: (
                sums[name] if name in sums else steps[name][last if "next_" in name else first]
            ).astype(column.dtype, copy=False)
            for name, column in self._spaces.transition_schema().items()
        }
