"""Collectors for the policy-gradient methods: steps, whole episodes, and gradients."""

from collections.abc import Callable

import numpy as np

from perilune_core.arrays import Array, Arrays, concatenate, row_count
from perilune_core.round_settings import step_columns
from perilune_core.settings import RunSettings
from perilune_core.spaces import Spaces
from perilune_core.weights import Weights

from .collectors import acting_policy
from .environment_pool import EnvironmentPool
from .whole_episodes import WholeEpisodes


class RolloutCollector:
    """Steps of the sampled policy. Its work is steps, or else groups of whole episodes."""

    def __init__(
        self, settings: RunSettings, spaces: Spaces, index: int, rng: np.random.Generator
    ) -> None:
        self._settings, self._rng, self._schema = settings, rng, step_columns(spaces)
        self.pool = EnvironmentPool(settings, spaces, rng)
        rounds = settings.algorithm.rounds()
        assert rounds
        self._whole = WholeEpisodes(self.pool, rounds.episodes, rng) if rounds.episodes else None
        self._group_size, slots = rounds.episodes, settings.workers.envs
        self._streams, self._ages = rng.integers(2**62, size=slots), np.zeros(slots, np.int64)
        self._returns = np.zeros(slots)
        self._steps: list[Arrays] = []
        self.share_with(settings.workers.count)

    def share_with(self, workers: int) -> None:
        self._envs = self._settings.envs_per_worker(workers)
        self.pool.grow_to(self._envs)

    def prepare(self, weights: Weights | None, env_steps: int) -> None:
        assert weights
        self._policy = acting_policy(self._settings, weights)

    def advance(self, limit: int) -> int:
        pool, algorithm = self.pool, self._settings.algorithm
        which: Array | slice = slice(min(limit, self._envs))
        if self._whole:
            for slot, seed, member in self._whole.launch(limit, self._envs):
                self._streams[slot], self._ages[slot] = seed * self._group_size + member, 0
            which = self._whole.flying
        actions, log_densities = self._policy.sample(self._policy.read(pool.rows(which)), self._rng)
        steps = pool.step(self._policy.within_bounds(actions), which, reset=not self._whole)
        running = algorithm.gamma * self._returns[which] + steps["reward"]
        self._returns[which] = running * ~steps["ended"]
        steps |= {"action": actions, "log_density": log_densities, "running_return": running}
        steps |= {"stream": self._streams[which].copy(), "step": self._ages[which].copy()}
        self._ages[which] += 1
        self._steps.append(steps)
        return self._whole.land(steps["ended"]) if self._whole else len(actions)

    def take(self, final: bool) -> Arrays:
        steps, self._steps = concatenate(self._steps), []
        steps["discount"] = np.where(steps["terminated"], 0, self._settings.algorithm.gamma)
        return {name: steps[name].astype(c.dtype, copy=False) for name, c in self._schema.items()}


class GradientCollector(RolloutCollector):
    """A3C's worker: each chunk of steps becomes one row, the gradient that `gradient_of` gives."""

    def __init__(
        self,
        gradient_of: Callable[[Weights, Arrays], Arrays],
        settings: RunSettings,
        spaces: Spaces,
        index: int,
        rng: np.random.Generator,
    ) -> None:
        super().__init__(settings, spaces, index, rng)
        self._gradient_of = gradient_of

    def prepare(self, weights: Weights | None, env_steps: int) -> None:
        super().prepare(weights, env_steps)
        self._weights = weights

    def take(self, final: bool) -> Arrays:
        assert self._weights
        steps = super().take(final)
        drawn = self._rng.integers(row_count(steps), size=1)
        row = {
            name: steps[name][drawn] for name in ("observation", "running_return") if name in steps
        }
        return row | self._gradient_of(self._weights, steps)
