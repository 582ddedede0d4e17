"""AlphaGo Zero: how well it plays after a fixed time, and how fast it searches."""

import copy
import time
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from statistics import median
from typing import Any
from unittest import mock

import numpy as np
from threadpoolctl import threadpool_limits

from actors.matches import match
from actors.players import Player, Searcher, Thinking, random_player, rollout_player
from actors.self_play import SelfPlay
from benchmarks.data_plane import per_second
from benchmarks.harness import SEEDS, Table, train
from perilune import config, layers
from perilune.results.scoring import open_policies
from perilune_core.algorithm_settings import AlphaZeroSettings
from perilune_core.arrays import within
from perilune_core.background import finished
from perilune_core.board_network import BoardNetwork
from perilune_core.extras import require
from perilune_core.games import Game, Position
from perilune_core.networks.fixed import RectifiedConvolution
from perilune_core.networks.residual import FixedResidual
from perilune_core.weights import Weights

GAMES, ROUNDS = 100, 3
MOVES_PER_WEIGHTS = 512  # in the preset
ROLLOUTS = "OpenSpiel's rollout search at 1,000"


def tic_tac_toe() -> Table:
    return _strength("tic_tac_toe", "--workers 2 --steps 80000", 2, ["perfect play"])


def connect_four() -> Table:
    return _strength("connect_four", "--workers 2 --steps 1000000", 15, [ROLLOUTS])


def go() -> Table:
    return _strength(
        "go(board_size=5)", "--workers 2 --steps 200000", 15, ["random play", ROLLOUTS]
    )


def _strength(name: str, options: str, minutes: float, opponents: Sequence[str]) -> Table:
    """The whole command is timed, and stopped if its steps outlast the time."""
    with train(f"--algorithm alphazero --env {name} --seed {SEEDS[0]} {options}") as run:
        deadline = time.monotonic() + 60 * minutes
        while run.process.poll() is None and time.monotonic() < deadline:
            time.sleep(0.2)
        run.process.terminate()
        summary = run.finish()
        settings, _, [snapshot] = open_policies(run.folder, ["last"], {}, trust=False)
    assert isinstance(settings.algorithm, AlphaZeroSettings)
    game, rng = Game(name), np.random.default_rng(SEEDS[0])
    players = {
        "random play": random_player(rng),
        "perfect play": _perfect_player(rng),
        ROLLOUTS: rollout_player(game, 1000, SEEDS[0]),
    }
    ours, raw = Searcher(game, snapshot.weights, settings.algorithm), {}
    rows = [["Opponent", "As first player: won, drawn, lost", "As second", "Won", "Lost"]]
    for opponent in opponents:
        with threadpool_limits(1, "blas"):
            records = finished(match(game, ours, players[opponent], [game.start()] * GAMES, GAMES))
        raw[opponent] = results = [each.colour * game.outcome(each.position) for each in records]
        sides = (", ".join(str(results[i::2].count(z)) for z in (1, 0, -1)) for i in (0, 1))
        shares = (f"**{results.count(z) / GAMES:.0%}**" for z in (1, -1))
        rows.append([opponent, *sides, *shares])
    command = f'`--env "{name}" {options}`'.replace(" `", "`")
    made = f"{summary['env_steps']:,} moves in {summary['command_seconds']:.0f} s"
    return Table(rows, raw, f"{command} made {made}.")


def search() -> Table:
    """Both get one untrained network, simulations and core. The peer gets its quickest form."""
    rows, raw = [["Game", "Self-play, simulations/s", "OpenSpiel", "Ratio"]], defaultdict(list)
    for name in ("tic_tac_toe", "connect_four", "go(board_size=5)", "othello"):
        with train(
            f"--local --algorithm alphazero --env {name} --steps 1 --set evaluation.episodes=0"
        ) as run:
            run.finish()
            weights = run.folder.read_policy("last").weights
        settings, spaces = config.resolve("alphazero", layers.from_keys({"env": name}))
        ours = SelfPlay(settings, spaces, 0, np.random.default_rng(0))
        ours.prepare(weights, 0)
        actor = within("actor", weights.arrays)
        precisions = {"float32", settings.learner.precision_on("cpu")}
        networks = [BoardNetwork(actor), *(FixedResidual(actor, "cpu", p) for p in precisions)]
        with mock.patch.object(RectifiedConvolution, "fuses", False):
            networks.append(FixedResidual(actor, "cpu"))
        theirs = [_PeerSelfPlay(Game(name), each, settings.algorithm).move for each in networks]

        def simulate(ours: SelfPlay = ours, weights: Weights = weights) -> int:
            before = ours.forest.simulations
            if ours.advance(10**6) and ours.steps % MOVES_PER_WEIGHTS == 0:
                ours.prepare(copy.copy(weights), 0)  # as in training, so that it forgets as often
            return ours.forest.simulations - before

        with threadpool_limits(1):
            per_second(simulate, 4)  # past the opening, which all of the games begin together
            for _ in range(ROUNDS):
                raw[name].append(per_second(simulate, 2))
                raw[f"{name} peer"].append(max(per_second(move, 1) for move in theirs))
        fast, slow = median(raw[name]), median(raw[f"{name} peer"])
        rows.append([f"`{name}`", f"{fast:,.0f}", f"{slow:,.0f}", f"**{fast / slow:.1f}**"])
    return Table(rows, raw)


class _PeerSelfPlay:
    """OpenSpiel's Python search as its own AlphaZero sets it up: one network call for a leaf."""

    def __init__(self, game: Game, network: Any, settings: Any) -> None:
        mcts = require("games", "open_spiel.python.algorithms.mcts")
        self._game, self._network, self._state = game, network, game.rules.new_initial_state()
        self._cache: dict[tuple[int, ...], Any] = {}
        self._empty = game.start().frames  # it keeps no earlier boards, which only saves it time
        self._bot = mcts.MCTSBot(
            game.rules,
            settings.puct,
            settings.simulations,
            self,
            solve=False,
            dirichlet_noise=(settings.noise_share, 1.0),
            child_selection_fn=mcts.SearchNode.puct_value,
        )

    def move(self) -> int:
        root = self._bot.mcts_search(self._state)
        self._state.apply_action(root.best_child().action)
        if self._state.is_terminal():
            self._state, self._cache = self._game.rules.new_initial_state(), {}
        return root.explore_count

    def evaluate(self, state: Any) -> list[float]:
        return self._outputs(state)[1]

    def prior(self, state: Any) -> list[tuple[int, float]]:
        legal = state.legal_actions()
        weights = np.exp(self._outputs(state)[0][legal])
        return list(zip(legal, (weights / weights.sum()).tolist(), strict=True))

    def _outputs(self, state: Any) -> Any:
        if (key := tuple(state.history())) not in self._cache:
            position = self._game.position(state, self._empty)
            [logits], [value] = self._network(self._game.planes([position]))
            self._cache[key] = logits, [float(value) * position.turn, -float(value) * position.turn]
        return self._cache[key]


def _perfect_player(rng: np.random.Generator) -> Player:
    """Any of the moves that keep the game's value, at random. For a game that can be solved."""
    states: dict[str, Any] = {}

    def value(state: Any) -> float:
        states[str(state)] = state
        return solved(str(state))

    @cache
    def solved(board: str) -> float:
        if (state := states[board]).is_terminal():
            return state.player_return(0)
        values = [value(state.child(move)) for move in state.legal_actions()]
        return min(values) if state.current_player() else max(values)

    def move(positions: Sequence[Position]) -> Thinking:
        yield
        return [
            int(rng.choice([m for m in s.legal_actions() if value(s.child(m)) == value(s)]))
            for s, _, _ in positions
        ]

    return move
