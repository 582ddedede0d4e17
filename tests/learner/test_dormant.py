import copy

import numpy as np
import pytest
import torch

from perilune_core.networks.dormant import CHECK_EVERY, SILENT_PASSES, Dormancy
from perilune_core.networks.mlp import Mlp
from tests.learner.test_updates import build, engine_for


def check(network, x):
    network.dormancy.width = None
    network(x)
    network.dormancy.choose()


def drowsy_network(silent):
    """Two members, in each of which `silent` units cannot fire, and have been seen not to."""
    network, x = Mlp([4, 128, 128, 2], members=2).double(), torch.randn(9, 4).double()
    for bias in network.layers(frozen=True)[1][1]:
        bias.fill_(9)[..., torch.randperm(128)[:silent]] = -99
    exact = copy.deepcopy(network)
    network.fused, network.dormancy = True, Dormancy(network.silence)
    for _ in range(SILENT_PASSES):
        check(network, x)
    return network, exact, x.requires_grad_()


def trained(case, **settings):
    """For long enough that its networks have been narrowed, and not up to a check."""
    algorithm, batches, _ = build(case)
    engine = engine_for(algorithm, **settings)
    engine.set_learning_rate(3e-3)
    for _ in range(30):
        engine.run(engine.pack(batches))
    assert algorithm.actor.dormancy.width < 128
    return engine, batches


@pytest.mark.parametrize("members", [1, 2])
@pytest.mark.parametrize(("silent", "width"), [(0, 128), (70, 64), (128, 32)])
def test_leaving_out_dormant_units_gives_autograds_output_and_gradient(silent, width, members):
    *networks, x = drowsy_network(silent)
    assert networks[0].dormancy.width == width
    outputs = [network(x, members=members) for network in networks]
    torch.testing.assert_close(*outputs)
    gradients = (
        torch.autograd.grad(y.square().sum(), [n.flat, x])
        for y, n in zip(outputs, networks, strict=True)
    )
    torch.testing.assert_close(*gradients)


def test_a_dormant_unit_that_fires_again_counts_from_the_next_check_on():
    network, exact, x = drowsy_network(70)
    for each in (network, exact):
        each.layers(frozen=True)[1][1].fill_(9)
    assert not torch.allclose(network(x), exact(x))
    check(network, x)
    torch.testing.assert_close(network(x), exact(x))


@pytest.mark.parametrize("case", ["ddpg", "sac"])
def test_in_training_dormant_units_change_outputs_by_under_a_percent(case):
    actor = trained(case)[0].algorithm.actor
    x = torch.randn(2000, 5) * 0.5  # rows that it has never seen
    skipping, actor.dormancy = actor(x), None
    assert (skipping - actor(x)).norm() < 0.01 * skipping.norm()


@pytest.mark.parametrize("case", ["ddpg-delayed", "sac"])
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_a_restore_between_checks_changes_nothing_however_updates_are_grouped(case, precision):
    whole, batches = trained(case, precision=precision)
    restored = engine_for(build(case, seed=1)[0], precision=precision)
    restored.set_learning_rate(3e-3)
    restored.restore(whole.state())
    for _ in range(CHECK_EVERY):
        whole.run(whole.pack(batches))
        for group in restored.pack(batches).split(3):
            restored.run(group)
    np.testing.assert_equal(restored.state(), whole.state())
