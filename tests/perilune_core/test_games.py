import numpy as np
import pytest
import torch

from perilune import config, layers
from perilune_core.board_network import BoardNetwork
from perilune_core.errors import BadInput
from perilune_core.games import Game
from perilune_core.networks.residual import FixedResidual, Residual
from tests.actors.test_search import played


def test_the_17_planes_of_a_game_with_a_capture_and_a_pass():
    game, passing = Game("go(board_size=5)"), 25
    moves = [1, 0, 5, passing, 12, 13, 7, 24, 20]  # black's second stone takes white's first
    boards = [  # black's and white's stones, newest first
        ({1, 5, 12, 7, 20}, {13, 24}),
        ({1, 5, 12, 7}, {13, 24}),
        ({1, 5, 12, 7}, {13}),
        ({1, 5, 12}, {13}),
        ({1, 5, 12}, set()),
        ({1, 5}, set()),
        ({1, 5}, set()),
        ({1}, {0}),
        ({1}, set()),
    ]

    def stones(count):
        [planes] = game.planes([played(game, *moves[:count])])
        return [set(np.flatnonzero(plane).tolist()) for plane in planes]

    everywhere = set(range(25))
    assert stones(9) == [*(side for b, w in boards[:8] for side in (w, b)), set()]
    assert stones(8) == [*(side for b, w in boards[1:] for side in (b, w)), everywhere]
    assert stones(0) == [set()] * 16 + [everywhere]


@pytest.mark.parametrize(
    ("name", "count"), [("go(board_size=4)", 8), ("tic_tac_toe", 8), ("connect_four", 2)]
)
def test_a_symmetry_gives_the_position_of_the_game_played_under_it(name, count):
    game, rng, moves = Game(name), np.random.default_rng(1), []
    actions = game.spaces().actions
    for _ in range(4):
        moves.append(int(rng.choice(played(game, *moves).state.legal_actions())))

    def row(moves):
        policy = np.eye(game.move_count)[moves[-1:]]
        return {"planes": game.planes([played(game, *moves[:-1])]), "policy": policy}

    assert len(set(map(bytes, actions.cells))) == count
    for symmetry, order in enumerate(actions.moves):
        expected = row(order.argsort()[moves].tolist())
        np.testing.assert_equal(actions.transformed(row(moves), np.array([symmetry])), expected)


@pytest.mark.parametrize("name", ["tic_tac_toe", "connect_four", "othello"])
def test_the_movers_own_stones_come_first(name):
    game = Game(name)
    [planes] = game.planes([played(game, game.start().state.legal_actions()[0])])
    assert planes[0].sum() < planes[1].sum() and not planes[-1].any()


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_the_networks_that_search_compute_what_the_one_that_learns_does(device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("no GPU")
    torch.manual_seed(0)
    network, planes = Residual((4, 6, 7), 7, 2, 16), torch.rand(40, 4, 6, 7)
    for _ in range(30):
        network(planes)  # so that batch norm has something to fold in
    expected = [output.detach().numpy() for output in network.eval()(planes)]
    for fixed, tolerance in [
        (BoardNetwork(network.arrays()), 1e-4),
        (FixedResidual(network.arrays(), device), 5e-3 if device == "cuda" else 1e-4),
        (FixedResidual(network.arrays(), device, "bfloat16"), 0.1),
    ]:
        for output, wanted in zip(fixed(planes.numpy()), expected, strict=True):
            np.testing.assert_allclose(output, wanted, atol=tolerance)


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("backgammon", "has chance"),
        ("phantom_ttt", "hides information"),
        ("matrix_rps", "hides information|not played in turns"),
        ("chinese_checkers(players=3)", "not for two players"),
        ("connect_for", "connect_four"),
        ("go(size=7)", "cannot make the game"),
        ("CartPole-v1", "no game"),
    ],
)
def test_other_games_are_refused_with_the_reason(name, reason):
    with pytest.raises(BadInput, match=reason):
        config.resolve(None, layers.from_keys({"algorithm": "alphazero", "env": name}))
