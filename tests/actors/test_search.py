import math
import zlib

import numpy as np
import pytest

from actors.matches import rating
from actors.search import Forest, Remembering
from perilune_core.games import Game

PUCT = 1.5


def played(game, *moves):
    position = game.start()
    for move in moves:
        position = game.after(position, move)
    return position


def blank(game):
    return lambda planes: (np.zeros((len(planes), game.move_count)), np.zeros(len(planes)))


def arbitrary(game):
    """Outputs that depend on the position alone, and not on its place in a batch."""

    def network(planes):
        rngs = [np.random.default_rng(zlib.crc32(each.tobytes())) for each in planes]
        logits = np.array([rng.normal(size=game.move_count) for rng in rngs])
        return logits, np.array([rng.uniform(-1, 1) for rng in rngs])

    return network


def searched(game, positions, simulations, network=blank):
    forest = Forest(game, network(game), PUCT)
    roots = forest.plant(positions)
    for _ in range(simulations):
        forest.simulate(roots)
    return forest, roots


class Node:
    """The obvious search: one tree, by recursion. Values are the first player's."""

    def __init__(self, game, network, position):
        self.game, self.network, self.position, self.children = game, network, position, {}
        if not position.turn:
            self.value = position.state.returns()[0]
            return
        [logits], [value] = network(game.planes([position]))
        self.sign = 1 if position.state.current_player() == 0 else -1
        self.value, legal = self.sign * value, position.state.legal_actions()
        self.priors = {move: math.exp(logits[move]) / np.exp(logits[legal]).sum() for move in legal}
        self.results = {move: [] for move in legal}

    def score(self, move):
        results, total = self.results[move], 1 + sum(map(len, self.results.values()))
        mean = self.sign * (np.mean(results) if results else self.value)
        return mean + PUCT * self.priors[move] * math.sqrt(total) / (1 + len(results))

    def simulate(self):
        if not self.position.turn:
            return self.value
        move = max(self.priors, key=self.score)
        if move in self.children:
            result = self.children[move].simulate()
        else:
            following = self.game.after(self.position, move)
            self.children[move] = Node(self.game, self.network, following)
            result = self.children[move].value
        self.results[move].append(result)
        return result


@pytest.mark.parametrize(
    "name", ["tic_tac_toe", "connect_four", "go(board_size=3)", "othello", "dots_and_boxes"]
)
def test_it_matches_the_obvious_search_visit_for_visit_through_whole_games(name):
    game, rng = Game(name), np.random.default_rng(0)
    starts = [played(game, move) for move in game.start().state.legal_actions()[:3]]
    forest, roots = searched(game, starts, 0, arbitrary)
    trees = [Node(game, arbitrary(game), start) for start in starts]
    while trees:
        for _ in range(12):
            forest.simulate(roots)
            for tree, root in zip(trees, roots, strict=True):
                tree.simulate()
                visits = [len(results) for results in tree.results.values()]
                assert forest.visits[root, : len(visits)].tolist() == visits
        slots = forest.choose(roots, np.ones(len(roots)), rng)
        moves = forest.move[roots, slots].tolist()
        roots = forest.children(roots, slots)  # both keep the subtree
        trees = [t.children[m] for t, m in zip(trees, moves, strict=True)]
        roots, trees = roots[forest.turn[roots] != 0], [t for t in trees if t.position.turn]
        forest.keep_only(roots)


@pytest.mark.parametrize(
    ("name", "moves", "best"),
    [
        ("tic_tac_toe", (0, 3, 1, 4), {2}),  # to win, and not to block
        ("tic_tac_toe", (0, 4, 1), {2}),  # to block
        ("tic_tac_toe", (0, 1, 4, 8), {3, 6}),  # a fork
        ("connect_four", (3, 0, 3, 0, 3), {3}),
        ("connect_four", (0, 3, 0, 3, 6, 3, 6), {3}),  # the second player wins
        ("connect_four", (2, 2, 3, 3), {1, 4}),  # three with both ends open
    ],
)
def test_it_finds_forced_wins_and_blocks(name, moves, best):
    game = Game(name)
    forest, roots = searched(game, [played(game, *moves)], 1500)
    assert forest.policies(roots).argmax() in best


@pytest.mark.parametrize(("komi", "value"), [(0.5, 1), (-0.5, -1)])
def test_a_pass_that_ends_the_game_is_valued_for_the_player_who_passes(komi, value):
    game, passing = Game(f"go(board_size=3,komi={komi})"), 9
    forest, [root] = searched(game, [played(game, passing)], 200)
    assert forest.mean[root, passing] == value
    assert (forest.visits[root].argmax() == passing) == (value == 1)


def test_noise_goes_to_the_roots_legal_moves_alone():
    game = Game("tic_tac_toe")
    forest, roots = searched(game, [played(game, 4), played(game, 4, 0, 8)], 20)
    before = forest.prior.copy()
    forest.add_noise(roots, 0.25, 10, np.random.default_rng(0))
    assert set((forest.prior != before).nonzero()[0]) == set(roots)
    assert (forest.prior[roots] > 0).sum(1).tolist() == [8, 6]
    np.testing.assert_allclose(forest.prior[roots].sum(1), 1)


@pytest.mark.parametrize("temperature", [0, 0.5, 1])
def test_moves_are_drawn_by_a_power_of_their_visits(temperature):
    game = Game("connect_four")
    forest, [root] = searched(game, [game.start()], 50, arbitrary)
    drawn = forest.choose(np.full(9000, root), np.full(9000, temperature), np.random.default_rng(0))
    weights = (forest.visits[root] / forest.visits[root].max()) ** (1 / (temperature or 1e-9))
    shares = np.bincount(drawn, minlength=7) / 9000
    np.testing.assert_allclose(shares, weights / weights.sum(), atol=0.02)


def test_a_position_is_judged_once():
    game, asked = Game("connect_four"), []
    network = Remembering(lambda planes: asked.append(len(planes)) or arbitrary(game)(planes))
    for lines in ([(0, 1, 2), (3,), (2, 1, 0)], [(3,), (4,), (0, 1, 2)]):
        planes = game.planes([played(game, *line) for line in lines])
        for output, expected in zip(network(planes), arbitrary(game)(planes), strict=True):
            np.testing.assert_allclose(output, expected, rtol=1e-6)
    assert asked == [2, 1]


def test_three_wins_in_four_are_worth_191_elo():
    assert rating([(100.0, np.tile([1, 1, 1, -1], 5000))]) == pytest.approx(290.8, abs=0.2)
    assert 500 < rating([(0.0, np.ones(20))]) < 1000
