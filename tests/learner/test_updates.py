import copy

import numpy as np
import pytest
import torch
from torch.nn.utils import parameters_to_vector

from learner.algorithms.algorithm import Transitions
from learner.algorithms.dqn import Dqn
from learner.algorithms.optimizer import Adam
from learner.algorithms.sac import Sac
from learner.algorithms.td3 import Td3
from learner.engine.engine import Engine
from learner.engine.tape import Tape
from perilune_core.algorithm_settings import DdpgSettings, DqnSettings, SacSettings, Td3Settings
from perilune_core.layout import Layout
from perilune_core.settings import LearnerSettings
from perilune_core.spaces import ContinuousActions, DiscreteActions, Spaces
from tests.learner import reference

BATCH, UPDATES = 32, 20
SHAPE = {"name": "test", "hidden": (144, 128)}  # wide enough for every tuned path
TD3 = {**SHAPE, "tau": 0.1}
CASES = {
    "ddpg": DdpgSettings(**TD3),
    "ddpg-twin": DdpgSettings(**TD3, twin_critics=True),
    "ddpg-smoothed": DdpgSettings(**TD3, target_noise=0.9),
    "ddpg-delayed": DdpgSettings(**TD3, policy_delay=3),
    "td3": Td3Settings(
        **TD3, layer_norm=True, saturation_penalty=0.1, actor_learning_rate_scale=0.5
    ),
    "sac": SacSettings(**TD3, initial_temperature=0.5),
    "sac-2-step": SacSettings(**TD3, n_step=2, gamma=0.9),
    "dqn": DqnSettings(**SHAPE, target_every=7, max_gradient_norm=0.1),
    "dqn-2015": DqnSettings(**SHAPE, target_every=7, double=False, dueling=False),
}
RULES = {
    "ddpg": (Td3, reference.td3),
    "td3": (Td3, reference.td3),
    "sac": (Sac, reference.sac),
    "dqn": (Dqn, reference.dqn),
}
no_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def build(case, seed=0):
    rule, slow = RULES[case.partition("-")[0]]
    actions = DiscreteActions(3) if rule is Dqn else ContinuousActions(-np.ones(2), np.ones(2))
    torch.manual_seed(seed)
    algorithm = rule(CASES[case], Spaces(Layout.box((5,)), actions))
    rng, rows = np.random.default_rng(0), (UPDATES, BATCH)
    batches = {
        "observation": rng.normal(0, 0.5, (*rows, 5)),
        "action": rng.integers(3, size=rows) if rule is Dqn else rng.uniform(-1, 1, (*rows, 2)),
        "reward": rng.normal(1, 1, rows),
        "discount": rng.choice([0, 0.9, 0.81], rows),
        "next_observation": rng.normal(0, 0.5, (*rows, 5)),
        "weight": rng.uniform(0.2, 1, rows),
        "noise": rng.normal(size=(UPDATES, algorithm.noise_draws, BATCH, 2)),
    }
    return algorithm, {name: np.float32(array) for name, array in batches.items()}, slow


def engine_for(algorithm, **settings):
    exact = {"device": "cpu", "precision": "float32"}
    engine = Engine(algorithm, LearnerSettings(**exact | settings), BATCH)
    engine.set_learning_rate(1e-3)
    return engine


def vector(networks):
    return torch.cat([parameters_to_vector(network.parameters()) for network in networks]).detach()


def error_against_reference(case, double=False, **settings):
    """The distance from the reference's parameters, as a share of the distance that they moved."""
    algorithm, batches, slow = build(case)
    start, fields = (
        copy.deepcopy(algorithm),
        (torch.tensor(array).double() for array in batches.values()),
    )
    expected = slow(
        start, CASES[case], [Transitions(*batch) for batch in zip(*fields, strict=True)]
    )
    engine = engine_for(algorithm.double() if double else algorithm, **settings)
    engine.run(engine.pack(batches))
    errors = []
    for name, networks in expected.items():
        before, after = (
            vector(reference.members(getattr(a, name).cpu())) for a in (start, algorithm)
        )
        errors.append((after - vector(networks)).norm() / (vector(networks) - before).norm())
    return max(errors)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("plain", [True, False], ids=["plain", "tuned"])
def test_in_float64_the_update_equals_the_reference(case, plain):
    assert error_against_reference(case, double=True, plain=plain) < 1e-6


@pytest.mark.parametrize("case", ["ddpg", "td3", "sac", "dqn"])
@pytest.mark.parametrize(
    ("settings", "tolerance"),
    [
        pytest.param({"plain": True}, 0.01, id="plain"),
        pytest.param({"threads": 1}, 0.01, id="tape"),
        pytest.param({"threads": 2}, 0.01, id="tape-threads"),
        pytest.param({"precision": "bfloat16"}, 0.2, id="bfloat16"),
        pytest.param({"device": "cuda"}, 0.01, id="cuda-graph", marks=[pytest.mark.gpu, no_gpu]),
    ],
)
def test_each_path_stays_within_its_tolerance(case, settings, tolerance):
    assert error_against_reference(case, **settings) < tolerance


@pytest.mark.parametrize("case", ["ddpg-delayed", "sac"])
def test_several_updates_a_launch_equal_one_at_a_time(case, monkeypatch):
    monkeypatch.setattr("learner.engine.engine.UPDATES_PER_LAUNCH", {"cpu": 8})
    assert error_against_reference(case, double=True) < 1e-6


@pytest.mark.parametrize("case", ["ddpg-delayed", "td3", "sac", "dqn"])
def test_overlapped_updates_are_each_applied_once_and_keep_their_errors_in_order(case):
    moves, errors, counts = [], [], []
    for overlap in (False, True):
        algorithm, batches, _ = build(case)
        before, engine = vector([algorithm]), engine_for(algorithm, threads=2, overlap=overlap)
        engine.set_learning_rate(1e-5)  # so small that a gradient from one update ago is as good
        errors.append(engine.run(engine.pack(batches)))
        moves.append(vector([algorithm]) - before)
        counts.append({name: a for name, a in engine.state().items() if not a.ndim})
    assert engine.lanes == 2 and counts[0] == counts[1]
    torch.testing.assert_close(*errors, atol=0.05, rtol=0)
    assert (moves[1] - moves[0]).norm() < 0.5 * moves[0].norm()


def test_mixed_precision_keeps_weights_targets_and_q_in_float32():
    algorithm, batches, _ = build("ddpg")
    engine = engine_for(algorithm, precision="bfloat16")
    assert engine.run(engine.pack(batches)).dtype == torch.float32
    assert {tensor.dtype for tensor in algorithm.parameters()} == {torch.float32}
    assert algorithm.critics(torch.ones(1, 7)).dtype == torch.float32


@pytest.mark.parametrize("case", ["ddpg-delayed", "td3", "sac", "dqn"])
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=[pytest.mark.gpu, no_gpu])])
def test_ten_updates_a_restore_on_the_cpu_and_ten_more_equal_twenty(case, device):
    (algorithm, batches, _), (other, *_) = build(case), build(case, seed=1)
    whole, restored = engine_for(algorithm, device=device), engine_for(other)
    whole.run(whole.pack(batches)[:10])
    restored.restore(whole.state())
    for engine in (whole, restored):
        engine.run(engine.pack(batches)[10:])
    for name, array in whole.state().items():
        np.testing.assert_allclose(
            restored.state()[name], array, rtol=0, atol=0 if device == "cpu" else 1e-2
        )


@pytest.mark.parametrize("case", ["td3", "sac", "dqn"])
def test_a_row_of_weight_zero_gives_no_gradient(case):
    states = []
    for shift in (0, 3):
        algorithm, batches, _ = build(case)
        batches["weight"][:, 1] = 0
        batches["reward"][:, 1] += shift
        batches["observation"][:, 1] += shift
        engine = engine_for(algorithm, plain=True)
        engine.run(engine.pack(batches))
        states.append(engine.state())
    np.testing.assert_equal(*states)


def test_the_target_is_copied_as_often_as_set_however_updates_are_grouped():
    algorithm, batches, _ = build("dqn")
    engine, seen = engine_for(algorithm), {algorithm.target_network.flat.sum().item()}
    for group in engine.pack(batches).split(3):
        engine.run(group)
        seen.add(algorithm.target_network.flat.sum().item())
    assert len(seen) - 1 == UPDATES // 7


def test_the_tape_makes_an_overwritten_constant_again():
    x = torch.ones(3)
    tape = Tape(lambda: torch.zeros(3).add_(x)[1:].sum())
    x.fill_(5)
    tape.replay()
    assert tape.result == 10


def test_the_tape_refuses_a_value_read_into_python():
    with pytest.raises(RuntimeError, match="cannot be captured"):
        Tape(lambda: torch.ones(1).item())


def test_adam_moves_each_weight_by_its_own_gradient_whatever_its_memory_layout():
    layer = torch.nn.Conv2d(3, 4, 2).to(memory_format=torch.channels_last)
    optimizer, slope = Adam(layer.parameters()), torch.randn(4, 3, 2, 2)
    before = layer.weight.detach().clone()
    optimizer.set_rate(0.1)
    optimizer.minimize((layer.weight * slope).sum())
    assert ((before - layer.weight).sign() == slope.sign()).all()
