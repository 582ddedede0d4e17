import numpy as np
import pytest
from gymnasium.envs.box2d.lunar_lander import heuristic

from actors import q_bias
from actors.episodes import Episode, fly
from actors.evaluator import evaluation
from perilune import config
from perilune_core.environments import make_env
from perilune_core.policy import Critic
from tests.support import constant_weights, toy_settings


def finished(work):
    try:
        while True:
            next(work)
    except StopIteration as done:
        return done.value


def evaluate(toy, *sets, seeds=(1, 2), **weights):
    settings, spaces = toy_settings(toy, *sets)
    return finished(evaluation(settings, spaces, constant_weights(spaces, **weights), seeds))


@pytest.mark.parametrize("offset", [0, 5])
def test_where_episodes_end_only_by_time_limit_the_true_bias_is_read(offset):
    scores = evaluate("endless", "env.kwargs.limit=200", q=100 + offset)  # Q = 1 / (1 - 0.99)
    assert scores["q_bias_mean"] == pytest.approx(offset, abs=0.5)
    assert scores["q_bias_normalized"] == pytest.approx(offset / 100, abs=0.005)
    assert scores["q_bias_uncorrected"] > offset + 40
    assert (scores["return_mean"], scores["q_states"]) == (200, 400)
    assert 0 < scores["q_unseen_weight"] < 0.01


def test_a_time_limit_under_action_repeat_keeps_its_own_count():
    scores = evaluate("Repeated", q=100)
    assert (scores["return_mean"], scores["q_bias_mean"]) == (25, pytest.approx(0, abs=1))


def test_the_tail_is_459_steps_at_099_and_capped():
    assert [q_bias.tail_steps(gamma) for gamma in (0, 0.99, 1)] == [0, 459, q_bias.MAX_TAIL]


@pytest.mark.parametrize(("length", "states"), [(100, 2 * 56), (40, 0)])
def test_where_the_environment_cannot_go_on_only_early_states_count(length, states):
    scores = evaluate(
        "Counter", f"env.kwargs={{length: {length}, ending: truncated}}", q=10, gamma=0.9
    )
    assert scores["q_states"] == states
    assert scores.get("q_bias_mean") == (pytest.approx(0, abs=0.1) if states else None)


def test_an_episodes_outcome_does_not_decide_which_states_count():
    def episode(length, **ending):
        zeros = [np.zeros(2, np.float32)] * length
        return Episode(zeros, zeros, [1.0] * length, [0.0] * length, **ending)

    critic = Critic(constant_weights(toy_settings("Counter")[1], gamma=0.9))
    episodes = [
        episode(100, cut_short=True),
        episode(90, terminated=True),
        episode(5, terminated=True),
    ]
    assert q_bias.measure(episodes, critic)["q_states"] == 56 + 56 + 5


def test_twin_critics_are_averaged_and_reward_scaling_is_undone():
    scores = evaluate("Counter", "env.kwargs.length=1", q=[0.2, 0.4], reward_scale=0.1)
    assert (scores["q_mean"], scores["q_bias_mean"]) == pytest.approx((3, 2))


def test_a_greedy_policy_is_judged_on_its_best_actions_value():
    weights = constant_weights(
        toy_settings("Homing", "env.kwargs.discrete=true")[1], [1, 7, 2], head="greedy"
    )
    actor_only = {name: array for name, array in weights.arrays.items() if "critic" not in name}
    assert Critic(type(weights)("greedy", actor_only))(np.zeros((1, 1)), np.array([1])) == 7


def test_sacs_return_includes_the_entropy_of_every_later_action():
    entropy = 2 * (0.5 * np.log(2 * np.pi * np.e) - 4)  # so narrow that tanh changes nothing
    true_q = (1 + 0.9 * 0.5 * entropy) / (1 - 0.9)
    weights = {"head": "tanh-gaussian", "output": [0, 0, -4, -4], "temperature": 0.5, "gamma": 0.9}
    scores = evaluate("endless", seeds=range(40), q=true_q, **weights)
    assert scores["q_bias_mean"] == pytest.approx(0, abs=0.25)
    assert scores["return_mean"] == 100


def test_no_state_survives_from_one_episode_to_the_next():
    settings, spaces = toy_settings("Sticky")
    idle = ([None], np.zeros((1, 2), np.float32), [0.0])
    first, second, third = finished(fly(settings.env, spaces, lambda _: idle, [42, 43, 42], 0, 1))
    assert first.rewards == third.rewards != second.rewards


def test_a_lander_succeeds_by_coming_to_rest():
    settings, spaces = config.resolve(None, {})
    env = make_env(settings.env)

    def outcome(pilot):
        def act(rows):
            return [None], np.float32([pilot(rows["observation"][0])]), [0.0]

        return finished(fly(settings.env, spaces, act, [1], 0, 1))[0].success

    assert (
        outcome(lambda observation: heuristic(env, observation)),
        outcome(lambda _: [0, 1]),
    ) == (True, False)


@pytest.mark.parametrize("how", ["space", "raise"])
def test_an_environment_need_not_work_past_its_time_limit(how):
    scores = evaluate("clock", f"env.kwargs.how={how}", gamma=0.5)
    assert (scores["return_mean"], scores["q_states"]) == (5, 0)


def test_q_is_compared_with_the_clipped_return_but_the_score_is_not():
    scores = evaluate("Counter", "env.kwargs.length=1", q=0.25, reward_clip=0.25)
    assert (scores["return_mean"], scores["q_bias_mean"]) == (1, 0)
