"""Players of a board game. Each moves in many games at once, and yields while it thinks."""

from collections.abc import Callable, Generator, Sequence

import numpy as np

from perilune_core.algorithm_settings import AlphaZeroSettings
from perilune_core.arrays import within
from perilune_core.board_network import BoardNetwork
from perilune_core.extras import require
from perilune_core.games import Game, Position
from perilune_core.weights import Weights

from .search import Forest, Remembering

Thinking = Generator[None, None, list[int]]
Player = Callable[[Sequence[Position]], Thinking]
# The settings of OpenSpiel's own example.
_UCT, _ROLLOUTS, _MEGABYTES = 2.0, 1, 1000


class Searcher:
    """A new tree for each move, and no noise. With `rng` it samples its moves as self-play does."""

    def __init__(
        self,
        game: Game,
        weights: Weights,
        settings: AlphaZeroSettings,
        rng: np.random.Generator | None = None,
    ) -> None:
        self.network = BoardNetwork(within("actor", weights.arrays))
        self._forest = Forest(game, Remembering(self.network), settings.puct)
        self._settings, self._samples, self._rng = settings, bool(rng), np.random.default_rng(rng)

    def __call__(self, positions: Sequence[Position]) -> Thinking:
        forest, settings = self._forest, self._settings
        forest.keep_only(np.zeros(0, int))
        roots = forest.plant(positions)
        for _ in range(settings.simulations if self._samples else settings.match_simulations):
            forest.simulate(roots)
            yield
        temperatures = np.array([settings.temperature_at(p.state.move_number()) for p in positions])
        slots = forest.choose(roots, temperatures * self._samples, self._rng)
        return list(forest.move[roots, slots].tolist())


def random_player(rng: np.random.Generator) -> Player:
    def move(positions: Sequence[Position]) -> Thinking:
        yield
        return [int(rng.choice(position.state.legal_actions())) for position in positions]

    return move


def rollout_player(game: Game, simulations: int, seed: int) -> Player:
    """OpenSpiel's tree search, which values a leaf by random play and solves what it can."""
    pyspiel = require("games", "pyspiel")
    rollouts = pyspiel.RandomRolloutEvaluator(_ROLLOUTS, seed)
    bot = pyspiel.MCTSBot(game.rules, rollouts, _UCT, simulations, _MEGABYTES, True, seed, False)

    def move(positions: Sequence[Position]) -> Thinking:
        moves = []
        for position in positions:
            moves.append(bot.step(position.state))
            yield
        return moves

    return move
