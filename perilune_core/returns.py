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


def lambda_returns(
    reward: Array, discount: Array, next_value: Array, last: Array, lam: float
) -> Array:
    """G_t = r_t + discount_t ((1 - λ) V_{t+1} + λ G_{t+1}), with G = V after a step marked `last`.

    λ = 0 is TD(0). λ = 1 is the n-step return up to the mark, or Monte Carlo at an episode's end.
    """
    carried = np.where(last, 0.0, lam)
    own, passed = reward + discount * (1 - carried) * next_value, discount * carried
    returns, following = [], 0.0
    for gain, share in zip(own[::-1].tolist(), passed[::-1].tolist(), strict=True):
        returns.append(following := gain + share * following)
    return np.array(returns[::-1])


def discounted_returns(rewards: Array, gamma: float) -> Array:
    """G_t = r_t + γ G_{t+1}, with nothing after the last step."""
    nothing = np.zeros(len(rewards))
    return lambda_returns(rewards, nothing + gamma, nothing, nothing, 1.0)
