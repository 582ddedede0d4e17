"""A board-game snapshot's evaluation: matches with both colours, a rating, and the value's bias."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass

import numpy as np

from perilune_core.algorithm_settings import AlphaZeroSettings
from perilune_core.arrays import Array
from perilune_core.games import Game, Position
from perilune_core.settings import RunSettings
from perilune_core.spaces import Spaces
from perilune_core.weights import Snapshot, Weights

from . import q_bias
from .evaluator import Scores
from .players import Player, Searcher, random_player, rollout_player

# Two searches without noise would play one game over and over, so theirs begin at random.
OPENING_MOVES = 2
_MAX_RATING = 10_000.0


@dataclass
class Record:
    colour: int  # of the player that is judged: 1 if it is the first
    position: Position
    seen: list[Position]


def match(
    game: Game, player: Player, opponent: Player, starts: Sequence[Position], at_once: int
) -> Generator[None, None, list[Record]]:
    """A game from each start. `player` has the first player's colour in every other one."""
    records = [Record(1 - 2 * (i % 2), start, []) for i, start in enumerate(starts)]
    while playing := [record for record in records if record.position.turn][:at_once]:
        for mover, side in ((player, 1), (opponent, -1)):
            if due := [each for each in playing if each.position.turn == side * each.colour]:
                moves = yield from mover([record.position for record in due])
                for record, move in zip(due, moves, strict=True):
                    record.seen += [record.position] * (player is opponent)
                    record.position = game.after(record.position, move)
    return records


def evaluation(
    settings: RunSettings,
    spaces: Spaces,
    weights: Weights,
    seeds: Sequence[int],
    rivals: Sequence[Snapshot] = (),
) -> Generator[None, None, Scores]:
    algorithm, at_once = settings.algorithm, settings.workers.envs
    assert isinstance(algorithm, AlphaZeroSettings)
    game, rng = Game(settings.env.id), np.random.default_rng(seeds[0])
    ours, starts = Searcher(game, weights, algorithm), [game.start()] * len(seeds)

    def outcomes(opponent: Player, starts: list[Position]) -> Generator[None, None, Array]:
        records = yield from match(game, ours, opponent, starts, at_once)
        return np.array([record.colour * game.outcome(record.position) for record in records])

    random = yield from outcomes(random_player(rng), starts)
    rollout = yield from outcomes(
        rollout_player(game, algorithm.rollout_simulations, seeds[0]), starts
    )
    rated, openings = [(0.0, random)], _openings(game, len(seeds), rng)
    for rival in rivals:
        results = yield from outcomes(Searcher(game, rival.weights, algorithm), openings)
        rated.append((rival.evaluation["elo"], results))
    fixed, earlier = np.append(random, rollout), [results for _, results in rated[1:]]
    scores: Scores = {
        "episodes": len(fixed),
        "return_mean": float(fixed.mean()),
        "return_std": float(fixed.std()),
        "success_rate": float(np.mean(random > 0)),
        "rollout_win_rate": float(np.mean(rollout > 0)),
        "rollout_loss_rate": float(np.mean(rollout < 0)),
        "snapshot_win_rate": float(np.mean(np.concatenate(earlier) > 0)) if earlier else None,
        "elo": rating(rated),
    }

    # The value predicts the outcome of self-play, so that is what it is held to.
    itself = Searcher(game, weights, algorithm, rng)
    predicted, observed = [], []
    for record in (yield from match(game, itself, itself, starts, at_once)):
        predicted.append(ours.network(game.planes(record.seen))[1])
        observed += [position.turn * game.outcome(record.position) for position in record.seen]
        yield
    bias = q_bias.compared(np.concatenate(predicted), np.array(observed))
    return scores | bias | {"q_bias_uncorrected": bias["q_bias_mean"], "q_states": len(observed)}


def rating(results: Sequence[tuple[float, Array]]) -> float:
    """The Elo under which these outcomes, against opponents of known Elo, are likeliest.

    One draw against the strongest is added, so that a clean sweep has a finite rating.
    """
    opponents = np.concatenate([np.full(len(outcomes), elo) for elo, outcomes in results])
    opponents = np.append(opponents, opponents.max())
    points = 0.5 + sum((np.sign(outcomes) + 1).sum() / 2 for _, outcomes in results)
    low, high = opponents.min() - _MAX_RATING, opponents.max() + _MAX_RATING
    while high - low > 0.01:
        elo = (low + high) / 2
        expected = (1 / (1 + 10 ** ((opponents - elo) / 400))).sum()
        low, high = (elo, high) if expected < points else (low, elo)
    return round(float(low + high) / 2, 1)


def _openings(game: Game, count: int, rng: np.random.Generator) -> list[Position]:
    """Each comes twice, so that it is played with both colours."""
    openings: list[Position] = []
    while len(openings) < count:
        position = game.start()
        for _ in range(OPENING_MOVES):
            following = game.after(position, int(rng.choice(position.state.legal_actions())))
            position = following if following.turn else position
        openings += [position] * 2
    return openings[:count]
