"""Returns, as pure functions of steps in time order. A discount of 0 marks a termination."""

import numpy as np

from perilune_core.arrays import Array


def n_step_windows(
    reward: Array, discount: Array, last: Array, n: int
) -> tuple[Array, Array, Array]:
    """Sum up to `n` steps from each step on, never going past a step marked `last`.

    Returns each window's discounted reward, the discount that follows it, and its final step.
    """
    end = np.arange(len(reward))
    total, weight = reward.copy(), discount.copy()
    for _ in range(n - 1):
        going = ~last[end]
        end += going
        total += going * weight * reward[end]
        weight *= np.where(going, discount[end], 1)
    return total, weight, end


def discounted_returns(rewards: Array, gamma: float) -> Array:
    """G_t = r_t + γ G_{t+1}, with nothing after the last step."""
    returns, following = np.empty(len(rewards)), 0.0
    for t, reward in reversed(list(enumerate(rewards.tolist()))):
        returns[t] = following = reward + gamma * following
    return returns
