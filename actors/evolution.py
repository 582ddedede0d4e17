"""The collector of evolution strategies: mirrored pairs of perturbed policies, flown at once."""

import numpy as np

from perilune_core.arrays import Arrays, concatenate, within
from perilune_core.perturbation import perturbed
from perilune_core.policy import Network, Policy
from perilune_core.round_settings import EsSettings
from perilune_core.settings import RunSettings
from perilune_core.spaces import Spaces
from perilune_core.weights import Weights

from .environment_pool import EnvironmentPool
from .whole_episodes import WholeEpisodes


class PerturbationCollector:
    """A row for each episode. Both of a pair start alike, so their difference is the noise's."""

    def __init__(
        self, settings: RunSettings, spaces: Spaces, index: int, rng: np.random.Generator
    ) -> None:
        assert isinstance(settings.algorithm, EsSettings)
        self._settings, self._algorithm, self._rng = settings, settings.algorithm, rng
        self._schema = settings.algorithm.columns(spaces)
        self.pool = EnvironmentPool(settings, spaces, rng)
        self._whole = WholeEpisodes(self.pool, 2, rng)
        slots = settings.workers.envs
        self._current = {n: np.zeros((slots, *c.shape), c.dtype) for n, c in self._schema.items()}
        self._ages, self._stacked = np.zeros(slots), 0
        self._rows: list[Arrays] = []
        self.share_with(settings.workers.count)

    def share_with(self, workers: int) -> None:
        self._envs = self._settings.envs_per_worker(workers)
        self.pool.grow_to(self._envs)

    def prepare(self, weights: Weights | None, env_steps: int) -> None:
        assert weights
        self._policy, self._centre = Policy(weights), within("actor", weights.arrays)
        self._members = {
            name: np.zeros((len(self._ages), *array.shape), array.dtype)
            for name, array in self._centre.items()
            if array.ndim
        }

    def advance(self, limit: int) -> int:
        current, whole = self._current, self._whole
        launched = whole.launch(limit, self._envs)
        for slot, seed, member in launched:
            sign = 1 - 2 * member
            current["seed"][slot], current["sign"][slot], current["return"][slot] = seed, sign, 0
            self._ages[slot] = 0
            for name, array in perturbed(self._centre, seed, sign * self._algorithm.sigma).items():
                self._members[name][slot] = array
        which = whole.flying
        if launched or len(which) != self._stacked:
            stack = {name: array[which] for name, array in self._members.items()}
            self._network, self._stacked = Network(self._centre | stack), len(which)
        inputs = self._policy.read(self.pool.rows(which))
        output = self._network(inputs.features[:, None])[:, 0]
        steps = self.pool.step(self._policy.choice(output, inputs.mask), which, reset=False)

        current["return"][which] += steps["reward"]
        self._ages[which] += 1
        if "observation" in current:  # each of an episode's steps is equally likely to stay
            drawn = self._rng.random(len(which)) * self._ages[which] < 1
            current["observation"][which[drawn]] = steps["observation"][drawn]
        if steps["ended"].any():
            self._rows.append(
                {name: column[which[steps["ended"]]] for name, column in current.items()}
            )
        return whole.land(steps["ended"])

    def take(self, final: bool) -> Arrays:
        rows, self._rows = concatenate(self._rows), []
        return rows
