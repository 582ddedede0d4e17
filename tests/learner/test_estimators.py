"""Each gradient estimator, on a problem so small that its objective is known exactly."""

import itertools

import numpy as np
import pytest
import torch

from learner.algorithms.a2c import A2c, A3c
from learner.algorithms.actor_critic import ActorCritic
from learner.algorithms.algorithm import Round, in_order
from learner.algorithms.distributions import distribution_for
from learner.algorithms.es import Es, centred_ranks
from learner.algorithms.policy_gradient import Steps
from learner.algorithms.ppo import Grpo, Ppo
from learner.algorithms.reinforce import Reinforce
from perilune_core import round_settings as settings
from perilune_core.arrays import under
from perilune_core.layout import Layout
from perilune_core.normalizer import Normalizer
from perilune_core.perturbation import noise, perturbed
from perilune_core.policy import Network, draw
from perilune_core.spaces import ContinuousActions, DiscreteActions, FactoredActions, Spaces
from perilune_core.weights import Weights

# Two steps: from state 0, action a leads to state 1 + a, and the next action ends the episode.
GAMMA, REWARDS = 0.6, np.array([[1.0, -1.0], [0.0, 2.0], [5.0, -3.0]])
STATES, SPACES = np.eye(3, dtype=np.float32), Spaces(Layout.box((3,)), DiscreteActions(2))
PATHS = list(itertools.product([0, 1], repeat=2))


def made(rule, kind, **keys):
    torch.manual_seed(0)
    gamma = {} if kind is settings.GrpoSettings else {"gamma": GAMMA}
    algorithm = rule(kind(name="test", hidden=(4,), **gamma, **keys), SPACES)
    torch.nn.init.normal_(algorithm.actor.flat, std=0.5)
    return algorithm


def policy_of(algorithm):
    states = torch.tensor(STATES).to(algorithm.actor.flat)
    return algorithm.actor(states)[0].softmax(1).detach().numpy()


def chances(policy):
    return np.array([policy[0, a] * policy[1 + a, b] for a, b in PATHS])


def returns(gamma):
    return np.array([REWARDS[0, a] + gamma * REWARDS[1 + a, b] for a, b in PATHS])


def finite_differences(algorithm, gamma=GAMMA):
    flat, slopes = algorithm.double().actor.flat.data, []
    for index in range(len(flat)):
        values = []
        for shift in (1e-5, -2e-5):
            flat[index] += shift
            values.append(chances(policy_of(algorithm)) @ returns(gamma))
        flat[index] += 1e-5
        slopes.append((values[0] - values[1]) / 2e-5)
    algorithm.float()
    return np.array(slopes)


def steps_of(paths, policy):
    state = np.array([[0, 1 + a] for a, _ in paths]).ravel()
    action, step = np.ravel(paths), np.tile([0, 1], len(paths))
    return {
        "observation": STATES[state],
        "next_observation": STATES[np.where(step, 0, 1 + action)],
        "action": action,
        "reward": REWARDS[state, action],
        "discount": GAMMA * (1 - step),
        "log_density": np.log(policy[state, action]),
        "stream": np.arange(len(step)) // 2,
        "step": step,
        "ended": step == 1,
    }


def estimate(algorithm, paths, weights):
    """The actor's ascent for these episodes, each counted with its weight."""
    rows = in_order(steps_of(paths, policy_of(algorithm)), 1.0)
    steps = Round(rows, rows["observation"], rows["next_observation"], np.random.default_rng(0), 0)
    fields = algorithm.plan(steps).fields
    fields |= {
        "observation": rows["observation"],
        "weight": np.repeat(weights, 2) * len(rows["step"]),
    }
    batch = Steps(**{name: torch.tensor(array).float() for name, array in fields.items()})
    return -torch.autograd.grad(algorithm.losses(batch)[0], algorithm.actor.flat)[0].numpy()


def expected_estimate(algorithm):
    return estimate(algorithm, PATHS, chances(policy_of(algorithm)))


def without_gamma_to_the_t(algorithm):
    """The exact gradient with each state counted undiscounted, as A2C, PPO and SARSA do."""
    policy = algorithm.actor(torch.tensor(STATES))[0].softmax(1)
    fixed = policy.detach().numpy()
    q = REWARDS + np.outer([1, 0, 0], GAMMA * (fixed[1:] * REWARDS[1:]).sum(1))
    visits = np.array([1, *fixed[0]])
    surrogate = (policy * torch.tensor(visits[:, None] * q)).sum()
    return torch.autograd.grad(surrogate, algorithm.actor.flat)[0].numpy(), q


@pytest.mark.parametrize("baseline", [False, True])
def test_reinforce_is_the_gradient_of_the_discounted_return(baseline):
    algorithm = made(Reinforce, settings.ReinforceSettings, baseline=baseline)
    np.testing.assert_allclose(
        expected_estimate(algorithm), finite_differences(algorithm), atol=1e-5
    )


@pytest.mark.parametrize(
    ("rule", "kind", "keys"),
    [
        (Reinforce, settings.ReinforceSettings, {"discount_gradient": False}),
        (A2c, settings.A2cSettings, {}),
        (Ppo, settings.PpoSettings, {"gae_lambda": 1, "normalize_advantages": False}),
    ],
)
def test_whatever_the_critic_says_the_expected_gradient_is_exact(rule, kind, keys):
    algorithm = made(rule, kind, **keys)
    exact, _ = without_gamma_to_the_t(algorithm)
    np.testing.assert_allclose(expected_estimate(algorithm), exact, atol=1e-5)


def test_with_the_true_q_the_actor_critic_is_exact_and_its_targets_are_sarsas():
    algorithm = made(ActorCritic, settings.ActorCriticSettings)
    exact, q = without_gamma_to_the_t(algorithm)
    algorithm.values = lambda x: q[x[:, :3].argmax(1), x[:, 3:].argmax(1)]
    np.testing.assert_allclose(expected_estimate(algorithm), exact, atol=1e-5)
    rows = in_order(steps_of(PATHS, policy_of(algorithm)), 1.0)
    steps = Round(rows, rows["observation"], rows["next_observation"], np.random.default_rng(0), 0)
    np.testing.assert_allclose(algorithm.estimates(steps)["target"][::2], returns(GAMMA))


def test_a3cs_worker_sends_a2cs_gradient_and_the_learner_applies_it():
    worker, learner = (made(A3c, settings.A3cSettings) for _ in range(2))
    reference = made(A2c, settings.A2cSettings)
    torch.nn.init.zeros_(worker.actor.flat)
    arrays = learner.actor_arrays() | {"reward_scale": np.array(1.0)}
    arrays |= under("observation", Normalizer.fixed(SPACES.layout.vector).arrays())
    row = worker.gradient(Weights("categorical", arrays), steps_of(PATHS, policy_of(learner)))
    assert row["gradient"].shape[1:] == learner.settings.columns(SPACES)["gradient"].shape
    ascent = estimate(reference, PATHS, np.full(4, 1 / 8))
    np.testing.assert_allclose(row["gradient"][0, : len(ascent)], -ascent, atol=1e-6)
    before = learner.actor.flat.detach().clone()
    learner.optimizer.set_rate(0.01)
    learner.update(learner.Batch(*map(torch.tensor, row.values())), 0)
    moved = np.abs(ascent) > 1e-4
    np.testing.assert_allclose(
        (learner.actor.flat.detach() - before)[moved], 0.01 * np.sign(ascent[moved]), rtol=0.01
    )


def test_grpo_points_along_the_gradient_of_the_return():
    algorithm = made(Grpo, settings.GrpoSettings, group_size=1000)
    counts = np.diff(np.rint(1000 * np.append(0, chances(policy_of(algorithm)).cumsum()))).astype(
        int
    )
    paths = [path for path, count in zip(PATHS, counts, strict=True) for _ in range(count)]
    spread = np.repeat(returns(1), counts).std()
    exact = finite_differences(algorithm, gamma=1)
    np.testing.assert_allclose(
        estimate(algorithm, paths, np.full(1000, spread / 1000)), exact, atol=0.02
    )
    assert np.abs(exact).max() > 0.2


def test_grpo_scores_each_group_alone_and_a_tie_gives_nothing():
    algorithm = made(Grpo, settings.GrpoSettings, group_size=2)
    rows = {"stream": np.array([4, 4, 5, 8, 9]), "reward": np.array([1, 1, 9, 0.1, 0.1])}
    advantage = algorithm.advantages(Round(rows, None, None, None, 0))["advantage"]
    assert advantage.tolist() == [-1, -1, 1, 0, 0]


def test_ppos_objective_is_the_papers():
    ratio, advantage = torch.cartesian_prod(
        torch.tensor([0.5, 0.9, 1.1, 2]), torch.tensor([-2.0, 3])
    ).T
    batch = Steps(
        None, None, advantage, None, log_density=torch.zeros(8), clip=torch.full([8], 0.2)
    )
    paper = torch.minimum(ratio * advantage, ratio.clamp(0.8, 1.2) * advantage)
    torch.testing.assert_close(made(Ppo, settings.PpoSettings).objective(batch, ratio.log()), paper)


def test_each_ppo_epoch_has_every_row_once_and_the_clip_follows_its_schedule():
    algorithm = made(Ppo, settings.PpoSettings, batch_size=3, epochs=2, final_clip=0.1)
    rows = in_order(steps_of(PATHS, policy_of(algorithm)), 1.0)
    plan = algorithm.plan(
        Round(rows, rows["observation"], rows["next_observation"], np.random.default_rng(0), 0.5)
    )
    assert [sorted(epoch.ravel()) for epoch in np.split(plan.batches, 2)] == [[-1, *range(8)]] * 2
    assert plan.fields["clip"] == pytest.approx(0.15)


def test_evolution_strategies_estimate_a_gradient_from_seeds_alone():
    algorithm = Es(settings.EsSettings(name="es", hidden=(2,), sigma=0.01), SPACES)
    torch.nn.init.uniform_(algorithm.actor.flat, 0.2, 1)
    centre, x = algorithm.actor.arrays(), np.float32([[1, 2, 3]])
    seeds, signs = np.repeat(np.arange(3000), 2), np.tile([1, -1], 3000)
    networks = (
        Network(centre | perturbed(centre, s, 0.01 * n)) for s, n in zip(seeds, signs, strict=True)
    )
    fitness = np.array([network(x)[0, 0] for network in networks], float)
    [exact] = torch.autograd.grad(algorithm.actor(torch.tensor(x))[0, 0, 0], algorithm.actor.flat)
    error = algorithm.estimate(seeds, signs, fitness) - exact.numpy()
    assert np.linalg.norm(error) < 0.12 * exact.norm()
    assert noise(7, 5).tolist() == noise(7, 5).tolist() != noise(8, 5).tolist()


def test_equal_returns_share_a_rank():
    assert centred_ranks(np.array([3.0, 9, 3, -1, 3])).tolist() == [0, 0.5, 0, -0.5, 0]
    assert not centred_ranks(np.full(6, 0.1)).any()


@pytest.mark.parametrize(
    "actions",
    [
        ContinuousActions(-np.ones(5), np.ones(5)),
        DiscreteActions(5),
        FactoredActions(np.array([2, 3]), np.zeros(2, int)),
    ],
)
def test_workers_draw_with_the_density_that_the_learner_computes(actions):
    distribution, rng = distribution_for(actions, 0.7), np.random.default_rng(0)
    output = np.tile(np.float32([0.5, -1, 0, 1, 2]), (20_000, 1))
    mask = np.tile([True] * 4 + [False], (20_000, 1)) if actions.kind == "discrete" else None
    drawn, log_density = draw(actions, output, mask, distribution.arrays().get("log_std"), rng)
    tensors = (None if a is None else torch.tensor(a) for a in (output, drawn, mask))
    theirs, entropy = distribution(*tensors)
    np.testing.assert_allclose(log_density, theirs.detach(), atol=1e-4)
    assert -log_density.mean() == pytest.approx(entropy.mean().item(), abs=0.03)
