"""Flies groups of episodes that share a start, each to its end however long that takes."""

import numpy as np

from perilune_core.arrays import Array
from perilune_core.seeds import TRAINING_SEEDS

from .environment_pool import EnvironmentPool
from .episodes import FALLBACK_LIMIT


class WholeEpisodes:
    def __init__(self, pool: EnvironmentPool, group_size: int, rng: np.random.Generator) -> None:
        self._pool, self._group_size, self._rng = pool, group_size, rng
        self.flying = np.zeros(0, np.int64)  # which of the pool's environments
        self._launched = self._wanted = self._key = self._clock = 0
        self._launched_at: dict[int, int] = {}

    def launch(self, groups: int, envs: int) -> list[tuple[int, int, int]]:
        """Fill idle environments. Gives each with its group's key and its place in the group."""
        count = min(groups * self._group_size - self._launched, envs - len(self.flying))
        if count <= 0:
            return []
        launched = []
        for slot in np.setdiff1d(np.arange(envs), self.flying)[:count].tolist():
            if not (member := self._launched % self._group_size):
                self._key = int(self._rng.integers(2**52))
            self._pool.reset(slot, TRAINING_SEEDS[self._key % len(TRAINING_SEEDS)])
            launched.append((slot, self._key, member))
            self._launched, self._launched_at[slot] = self._launched + 1, self._clock
        self.flying = np.append(self.flying, [slot for slot, _, _ in launched])
        self._wanted = groups * self._group_size
        return launched

    def land(self, ended: Array) -> int:
        """The groups that are done: all at once, or the short ones would come first."""
        self._clock += 1
        if self._clock - self._launched_at[self.flying[0]] > FALLBACK_LIMIT:
            raise ValueError(
                f"an episode has lasted {FALLBACK_LIMIT:,} steps, and this algorithm needs whole "
                "ones: add the wrapper TimeLimit"
            )
        self.flying = self.flying[~ended]
        if len(self.flying) or self._launched < self._wanted:
            return 0
        done, self._launched = self._launched // self._group_size, 0
        return done
