import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from perilune_core.returns import discounted_returns, n_step_windows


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
