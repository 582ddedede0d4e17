import numpy as np
import pytest
import torch

from perilune_core.arrays import Column
from perilune_core.errors import BadInput
from perilune_core.layout import Layout
from perilune_core.networks.mlp import Mlp
from perilune_core.normalizer import Normalizer, normalize
from perilune_core.policy import Inputs, Network, Policy
from perilune_core.spaces import ContinuousActions, Spaces
from perilune_core.weights import Snapshot
from tests.support import constant_weights

SPACES = Spaces(Layout.box((3,)), ContinuousActions(np.float32([0, 10]), np.float32([1, 30])))


@pytest.mark.parametrize("layer_norm", [False, True])
def test_the_numpy_network_equals_the_torch_one(layer_norm):
    network, x = Mlp([5, 16, 8, 2], members=2, layer_norm=layer_norm), torch.randn(7, 5)
    expected = network(x).detach().numpy()
    np.testing.assert_allclose(
        Network(network.arrays(stacked=True))(x.numpy()), expected, atol=1e-5
    )
    np.testing.assert_allclose(Network(network.arrays())(x.numpy()), expected[0], atol=1e-5)


@pytest.mark.parametrize(("output", "action"), [(0, [0.5, 20]), (99, [1, 30]), (-99, [0, 10])])
def test_actions_come_in_the_environments_units(output, action):
    policy = Policy(constant_weights(SPACES, output))
    assert policy.act([1, 2, 3]).tolist() == action
    assert policy.act(np.zeros((4, 3))).tolist() == [action] * 4


def test_a_wrong_observation_is_refused():
    with pytest.raises(ValueError, match=r"shape \(3,\)"):
        Policy(constant_weights(SPACES)).act(np.zeros(6))


def test_sampled_actions_carry_their_true_density():
    policy = Policy(constant_weights(SPACES, [0.3, -0.2, -1, -0.5], head="tanh-gaussian"))
    actions, log_density = policy.sample(Inputs(np.zeros((50, 3))), np.random.default_rng(0))
    normal = torch.distributions.Normal(torch.tensor([0.3, -0.2]), torch.tensor([-1, -0.5]).exp())
    squashed = torch.distributions.TransformedDistribution(
        normal, torch.distributions.TanhTransform()
    )
    np.testing.assert_allclose(
        log_density, squashed.log_prob(torch.tensor(actions)).sum(-1), atol=1e-3
    )


def test_the_normaliser_merges_batches_and_spares_a_constant():
    data = np.random.default_rng(0).normal([5, -1e3, 7], [0.01, 100, 0], (900, 3))
    normalizer = Normalizer.fixed(SPACES.layout.vector)
    for batch in np.split(data, [10, 300]):
        normalizer = normalizer.including(batch)
    scaled = normalize(data, **normalizer.arrays())
    np.testing.assert_allclose([scaled.mean(0), scaled.std(0)], [[0, 0, 0], [1, 1, 0]], atol=1e-3)


def test_without_statistics_bytes_are_scaled_and_floats_are_not_clipped():
    assert normalize(np.uint8([255]), **Normalizer.fixed(Column("uint8", (1,))).arrays()) == 1
    assert normalize(np.float32([500]), **Normalizer.fixed(Column("float32", (1,))).arrays()) == 500


def test_a_policy_file_reads_back_and_a_damaged_one_is_named(tmp_path):
    path, data = tmp_path / "p.safetensors", Snapshot(constant_weights(SPACES, 99), 7, 3).to_bytes()
    path.write_bytes(data)
    assert Policy(Snapshot.read(path).weights).act([0, 0, 0]).tolist() == [1, 30]
    path.write_bytes(data[:-9])
    with pytest.raises(BadInput, match=r"p\.safetensors is not a readable"):
        Snapshot.read(path)
