"""`perilune play`: a person against a run's network and search, in the terminal."""

import re

from threadpoolctl import threadpool_limits

from perilune import roles
from perilune.layers import Layer
from perilune.results.scoring import open_policies
from perilune.run_folder import RunFolder
from perilune_core.background import finished
from perilune_core.errors import BadInput
from perilune_core.games import Game, Position

# OpenSpiel begins a move's name with the mover's mark, which a person need not type.
_MARK = re.compile(r"^(?:[BW] |[xo](?=\())")
_LISTED = 40


def play(folder: RunFolder, checkpoint: str, first: bool, changes: Layer) -> None:
    if folder.read_policy(checkpoint).weights.head != "board":
        raise BadInput(f"{folder.path} is not a board game's run: watch it with `perilune video`")
    settings, _, [snapshot] = open_policies(folder, [checkpoint], changes, trust=False)
    game, yours = Game(settings.env.id), 1 if first else -1
    searcher = roles.load("actors.players:Searcher")(game, snapshot.weights, settings.algorithm)
    position = game.start()
    print(f"{settings.env.id}: you move {'first' if first else 'second'}. `quit` leaves.")
    while position.turn:
        if position.turn == yours:
            print(f"\n{_board(position)}")
            if (move := _asked(position)) is None:
                return
        else:
            with threadpool_limits(1, "blas"):
                [move] = finished(searcher([position]))
            print(f"\nPerilune plays {_name(position, move)}")
        position = game.after(position, move)
    result = yours * game.outcome(position)
    print(f"\n{_board(position)}")
    print("You win." if result > 0 else "Perilune wins." if result < 0 else "It is a draw.")


def _asked(position: Position) -> int | None:
    """None if the person leaves."""
    names = {move: _name(position, move) for move in position.state.legal_actions()}
    listed = "  ".join(list(names.values())[:_LISTED]) + "  ..." * (len(names) > _LISTED)
    print(f"legal moves: {listed}")
    while True:
        try:
            typed = input("your move: ").strip()
        except (EOFError, KeyboardInterrupt):
            return None
        if typed.lower() in ("quit", "exit"):
            return None
        exact = [move for move, name in names.items() if name == typed]
        if found := exact or [
            move for move, name in names.items() if _loose(name) == _loose(typed)
        ]:
            return found[0]
        print(f"{typed!r} is not a legal move. Choose from: {listed}")


def _name(position: Position, move: int) -> str:
    name = position.state.action_to_string(move)
    return name[1:] if _has_columns(position) else _MARK.sub("", name)


def _has_columns(position: Position) -> bool:
    return position.state.get_game().get_type().short_name == "connect_four"


def _loose(name: str) -> list[str]:
    return re.findall(r"[a-z]+|\d+", _MARK.sub("", name).lower())


def _board(position: Position) -> str:
    text = re.sub(r"^GoState.*\n+", "", str(position.state)).rstrip()
    if _has_columns(position):
        text += "\n" + "".join(str(column % 10) for column in range(len(text.partition("\n")[0])))
    return text
