"""AlphaGo Zero's collector: many games at once, whose rows leave when the outcome is known."""

from collections import deque

import numpy as np

from perilune_core.algorithm_settings import AlphaZeroSettings
from perilune_core.arrays import Array, Arrays, within
from perilune_core.games import Game
from perilune_core.networks.residual import FixedResidual
from perilune_core.settings import RunSettings
from perilune_core.spaces import Spaces
from perilune_core.weights import Weights
from replay_server import wire

from .search import Forest, Remembering

Row = tuple[Array, Array, float]  # planes, policy, and the turn or, in the end, the outcome


class SelfPlay:
    """Its steps are moves, and its episodes games."""

    def __init__(
        self, settings: RunSettings, spaces: Spaces, index: int, rng: np.random.Generator
    ) -> None:
        assert isinstance(settings.algorithm, AlphaZeroSettings)
        self._settings, self._algorithm, self._rng = settings, settings.algorithm, rng
        self._game, self._schema = Game(settings.env.id), settings.algorithm.columns(spaces)
        self.forest = Forest(self._game, self._knowing_nothing, settings.algorithm.puct)
        self._roots = np.zeros(0, int)  # 0 where a game is yet to begin
        self._records: list[list[Row]] = []
        self._finished: deque[Row] = deque()
        self._weights: Weights | None = None
        self._searching = self._simulations = self.steps = self.episodes = 0
        self.pool = self
        self.share_with(settings.workers.count)

    def share_with(self, workers: int) -> None:
        self._games = self._settings.envs_per_worker(workers)
        added = max(0, self._games - len(self._roots))
        self._roots = np.pad(self._roots, (0, added))
        self._records += [[] for _ in range(added)]

    def prepare(self, weights: Weights | None, env_steps: int) -> None:
        if weights and weights is not self._weights:
            device = "cuda" if self._algorithm.worker_gpu else "cpu"
            precision = self._settings.learner.precision_on(device)
            network = FixedResidual(within("actor", weights.arrays), device, precision)
            self.forest.network = Remembering(network)
        self._weights = weights

    def advance(self, limit: int) -> int:
        """One simulation in each game, and after the last of them a move."""
        algorithm, forest = self._algorithm, self.forest
        if not self._simulations:
            self._searching = min(limit, self._games)
            roots = self._roots[: self._searching]
            if new := int((roots == 0).sum()):
                roots[roots == 0] = forest.plant([self._game.start()] * new)
            forest.add_noise(roots, algorithm.noise_share, algorithm.noise_spread, self._rng)
        forest.simulate(self._roots[: self._searching])
        self._simulations = (self._simulations + 1) % algorithm.simulations
        if self._simulations:
            return 0
        self._move(self._roots[: self._searching])
        return self._searching

    def take(self, final: bool) -> Arrays:
        """Long games may end together, so what does not fit in one call waits for the next."""
        count = min(len(self._finished), wire.rows_per_call(self._schema))
        columns = zip(*(self._finished.popleft() for _ in range(count)), strict=True)
        return {
            name: np.array(values, column.dtype)
            for (name, column), values in zip(self._schema.items(), columns, strict=False)
        }

    def close(self) -> None:
        pass

    def _move(self, roots: Array) -> None:
        forest, game = self.forest, self._game
        positions = [forest.positions[root] for root in roots]
        planes = game.planes(positions).astype(self._schema["planes"].dtype)
        policies = forest.policies(roots).astype(np.float32)
        ages = map(len, self._records[: len(roots)])
        temperatures = np.array([self._algorithm.temperature_at(age) for age in ages])
        roots[:] = forest.children(roots, forest.choose(roots, temperatures, self._rng))
        for index, root in enumerate(roots.tolist()):
            record = self._records[index]
            record.append((planes[index].copy(), policies[index].copy(), positions[index].turn))
            if not forest.turn[root]:
                self._finished += [(s, pi, turn * forest.value[root]) for s, pi, turn in record]
                self._records[index], roots[index] = [], 0
                self.episodes += 1
        forest.keep_only(self._roots)
        self.steps += len(roots)

    def _knowing_nothing(self, planes: Array) -> tuple[Array, Array]:
        """For the warm-up, in which the search finds only the wins that are near."""
        return np.zeros((len(planes), self._game.move_count)), np.zeros(len(planes))
