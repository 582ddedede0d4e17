import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from perilune_core.returns import discounted_returns, lambda_returns, n_step_windows


def test_a_window_cut_short_keeps_only_its_own_discount():
    reward, discount, end = n_step_windows(np.ones(2), np.full(2, 0.5), np.array([False, True]), 3)
    assert (reward[0], discount[0], end[0]) == (1.5, 0.25, 1)


@given(
    st.lists(st.tuples(st.integers(-9, 9), st.sampled_from("...TC")), min_size=1), st.integers(1, 6)
)
def test_windows_equal_the_obvious_loop(steps, n):
    rewards = np.array([reward for reward, _ in steps], float)
    discounts = np.array([0 if ending == "T" else 0.5 for _, ending in steps])
    last = np.array([ending != "." for _, ending in steps])
    last[-1] = True
    for start, window in enumerate(zip(*n_step_windows(rewards, discounts, last, n), strict=True)):
        total, weight = 0, 1
        for t in range(start, start + n):
            total, weight = total + weight * rewards[t], weight * discounts[t]
            if last[t]:
                break
        assert window == (total, weight, t)


def test_discounted_returns():
    assert discounted_returns(np.array([1.0, 2.0, 4.0]), 0.5).tolist() == [3, 4, 4]


def test_lambda_0_is_td0_and_lambda_1_is_monte_carlo():
    reward, value = np.array([1.0, 2, 3]), np.array([10.0, 20, 30])
    discount, last = np.array([0.5, 0.5, 0]), np.array([False, False, True])
    assert lambda_returns(reward, discount, value, last, 0).tolist() == [6, 12, 3]
    assert lambda_returns(reward, discount, value, last, 1).tolist() == [2.75, 3.5, 3]


def test_the_lambda_return_weighs_n_step_returns_and_stops_at_a_cut():
    rng, lam = np.random.default_rng(0), 0.7
    reward, value, discount = rng.normal(size=9), rng.normal(size=9), np.full(9, 0.9)
    last = np.isin(np.arange(9), [4, 8])
    windows = [n_step_windows(reward, discount, last, n) for n in range(1, 6)]
    n_step = np.array([total + weight * value[end] for total, weight, end in windows])
    shares = np.append((1 - lam) * lam ** np.arange(4), lam**4)
    returns = lambda_returns(reward, discount, value, last, lam)
    np.testing.assert_allclose(returns, shares @ n_step)
    reward[5:] += 100
    assert (lambda_returns(reward, discount, value, last, lam)[:5] == returns[:5]).all()


@pytest.mark.parametrize("lam", [0, 0.8, 1])
def test_td_lambda_finds_the_values_of_a_random_walk(lam):
    rng, steps = np.random.default_rng(0), []
    for _ in range(3000):
        state = 3
        while 0 < state < 6:
            steps.append((state, state := state + 2 * rng.integers(2) - 1))
    before, after = np.array(steps).T
    ended, values = after % 6 == 0, np.zeros(7)
    for _ in range(60):
        targets = lambda_returns(after // 6, 1.0 - ended, values[after], ended, lam)
        values[1:6] = np.bincount(before, targets)[1:] / np.bincount(before)[1:]
    np.testing.assert_allclose(values[1:6], np.arange(1, 6) / 6, atol=0.03)
