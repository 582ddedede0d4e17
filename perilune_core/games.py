"""A board game: OpenSpiel's rules, and the planes and symmetries that the network sees."""

import math
from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from perilune_core.arrays import Array
from perilune_core.errors import BadInput, did_you_mean
from perilune_core.extras import require
from perilune_core.layout import Layout, Leaf
from perilune_core.settings import EnvSettings
from perilune_core.spaces import Moves, Spaces


class _Board(NamedTuple):
    """What is known of a game beyond its rules."""

    symmetries: int = 1  # 2 with the mirror image, 8 with the rotations too
    sides: tuple[list[int], list[int]] | None = None  # for each player: own planes, then others
    history: int = 1
    binary: bool = False


_BOARDS = {
    "go": _Board(8, ([0, 1], [1, 0]), history=8, binary=True),
    "connect_four": _Board(2, ([0, 1, 2], [1, 0, 2]), binary=True),
    "tic_tac_toe": _Board(8, ([2, 1, 0], [1, 2, 0]), binary=True),
    "othello": _Board(8, ([1, 2, 0], [2, 1, 0]), binary=True),
}
_NEEDS = {
    "chance_mode": ("DETERMINISTIC", "has chance"),
    "information": ("PERFECT_INFORMATION", "hides information"),
    "dynamics": ("SEQUENTIAL", "is not played in turns"),
    "utility": ("ZERO_SUM", "is not zero-sum"),
}


class Position(NamedTuple):
    state: Any  # OpenSpiel's
    turn: int  # 1 if the first player is to move, -1 if the second, 0 once the game is over
    frames: tuple[bytes, ...]  # OpenSpiel's observations, newest first


class Game:
    def __init__(self, name: str) -> None:
        self.rules = _load(name)
        self._board = board = _BOARDS.get(self.rules.get_type().short_name, _Board())
        if self.rules.get_parameters().get("egocentric_obs_tensor"):  # it has turned them already
            self._board = board = board._replace(sides=None)
        self._observer = require("games", "open_spiel.python.observation").make_observation(
            self.rules
        )
        self._frame = _as_planes(self.rules.observation_tensor_shape())
        each = len(board.sides[0]) if board.sides else self._frame[0]
        self.shape = (board.history * each + 1, *self._frame[1:])
        self.move_count: int = self.rules.num_distinct_actions()

    def start(self) -> Position:
        empty = bytes(4 * math.prod(self._frame))
        return self.position(self.rules.new_initial_state(), (empty,) * self._board.history)

    def after(self, position: Position, move: int) -> Position:
        return self.position(position.state.child(move), position.frames)

    def outcome(self, position: Position) -> float:
        """Of a game that is over, for the first player, from -1 to 1."""
        return position.state.player_return(0) / self.rules.max_utility()

    def planes(self, positions: Sequence[Position]) -> Array:
        """[B, *shape]. The mover's stones come first. The last plane is 1 for the first player."""
        joined = b"".join(chain.from_iterable(position.frames for position in positions))
        frames = np.frombuffer(joined, np.float32).reshape(len(positions), -1, *self._frame)
        first = np.array([position.turn > 0 for position in positions])
        if sides := self._board.sides:
            boards = np.arange(frames.shape[0] * frames.shape[1]).reshape(len(frames), -1, 1)
            picked = boards * self._frame[0] + np.where(first[:, None, None], *sides)
            frames = frames.reshape(-1, *self.shape[1:]).take(picked, axis=0)
        planes = np.empty((len(positions), *self.shape), np.float32)
        planes[:, :-1] = frames.reshape(len(positions), -1, *self.shape[1:])
        planes[:, -1] = first[:, None, None]
        return planes

    def spaces(self) -> Spaces:
        cells = np.arange(math.prod(self.shape[1:])).reshape(self.shape[1:])
        images = [np.rot90(each, turns) for turns in range(4) for each in (cells, cells[:, ::-1])]
        images = images[: self._board.symmetries]
        # A move is a cell, or in Connect Four one of the first row. A pass stays as it is.
        rest = np.arange(cells.size, self.move_count)
        moves = np.array([np.append(image, rest)[: self.move_count] for image in images])
        stored = "bool" if self._board.binary else "float32"
        layout = Layout((Leaf((), self.shape),), mask_from="info", mask_size=self.move_count)
        return Spaces(layout, Moves(moves, np.reshape(images, (len(images), -1)), stored))

    def position(self, state: Any, frames: tuple[bytes, ...]) -> Position:
        """`frames` are those of the position before it."""
        if (player := state.current_player()) < 0:
            return Position(state, 0, frames)
        self._observer.set_from(state, 0 if self._board.sides else player)
        return Position(state, 1 - 2 * player, (self._observer.tensor.tobytes(), *frames[:-1]))


def read_game(settings: EnvSettings, for_new_run: bool = False) -> Spaces:
    if settings.kwargs or settings.wrappers or settings.frame_stack > 1:
        raise BadInput(
            "a board game takes no env.kwargs, env.wrappers or env.frame_stack: write its "
            'parameters into its name, as in --env "go(board_size=7)"'
        )
    return Game(settings.id).spaces()


def _load(name: str) -> Any:
    pyspiel = require("games", "pyspiel")
    known = {kind.short_name: kind for kind in pyspiel.registered_games()}
    if (short := name.partition("(")[0].strip()) not in known:
        fitting = [each for each, kind in known.items() if not _unfit(kind)]
        raise BadInput(f"OpenSpiel has no game {short!r}. {did_you_mean(short, fitting)}")
    try:
        rules = pyspiel.load_game("".join(name.split()))
        reason = _unfit(rules.get_type())
        reason = reason or (rules.num_players() != 2 and "is not for two players")
        if not reason and rules.new_initial_state().is_terminal():
            reason = "is over before its first move"
    except (pyspiel.SpielError, ValueError, IndexError) as error:
        hint = "\nWrite that number with a point, as in 7.0." * (
            "Expected type: kDouble" in str(error)
        )
        raise BadInput(f"OpenSpiel cannot make the game {name!r}: {error}{hint}") from error
    if reason:
        raise BadInput(
            f"{name} {reason}. AlphaGo Zero needs a game of two players in turn, with no chance "
            "and nothing hidden, such as go, connect_four, tic_tac_toe or othello."
        )
    return rules


def _unfit(kind: Any) -> str | None:
    for key, (needed, reason) in _NEEDS.items():
        if getattr(kind, key).name != needed:
            return reason
    return (
        None if kind.provides_observation_tensor else "has no observation that a network can read"
    )


def _as_planes(shape: list[int]) -> tuple[int, ...]:
    """Some games give their board flat, or only a list of counts."""
    if len(shape) == 2 and (side := math.isqrt(shape[1])) ** 2 == shape[1]:
        return shape[0], side, side
    return tuple(shape) if len(shape) == 3 else (math.prod(shape), 1, 1)
