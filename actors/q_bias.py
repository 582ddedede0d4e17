"""How far a critic's Q lies above the discounted return that really followed."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from perilune_core.arrays import Array
from perilune_core.policy import Critic
from perilune_core.returns import discounted_returns

from .episodes import Episode

UNSEEN_WEIGHT = 0.01
MAX_TAIL = 5000
# Keeps returns near zero from blowing up the normalised bias (Chen et al. 2021, REDQ).
NORMALIZER_FLOOR = 10.0
SAMPLES = 500  # states whose return and Q are kept, for a scatter plot


def tail_steps(gamma: float) -> int:
    """The steps after which all later rewards together weigh under `UNSEEN_WEIGHT`."""
    if not 0 < gamma < 1:
        return MAX_TAIL if gamma else 0
    return min(MAX_TAIL, math.ceil(math.log(UNSEEN_WEIGHT) / math.log(gamma)))


def measure(episodes: Sequence[Episode], critic: Critic) -> dict[str, Any]:
    """Q looks past a time limit, so the return must too, or the difference is not bias."""
    tail = tail_steps(critic.gamma)
    # Where an environment cannot go on, late states are left out of every episode alike.
    # Keeping them in the episodes that terminated would let the outcome choose the sample.
    cutoff = min((max(0, len(e.rewards) - tail) for e in episodes if e.cut_short), default=None)
    predicted, observed, uncorrected, unseen = [], [], [], 0.0
    for episode in episodes:
        q, g = along(episode, critic)
        uncorrected.append(q - _returns(episode, episode.length, critic))
        predicted.append(q[:cutoff])
        observed.append(g[:cutoff])
        if len(predicted[-1]) and not episode.terminated:
            unseen = max(unseen, critic.gamma ** (len(episode.rewards) - len(predicted[-1]) + 1))
    q, g = np.concatenate(predicted), np.concatenate(observed)
    results = {"q_bias_uncorrected": float(np.concatenate(uncorrected).mean()), "q_states": len(q)}
    return results | compared(q, g) | {"q_unseen_weight": unseen} if len(q) else results


def along(episode: Episode, critic: Critic) -> tuple[Array, Array]:
    """Q in each state within the time limit, and the return that followed it."""
    q = critic(np.array(episode.features), np.array(episode.actions))
    return q, _returns(episode, len(episode.rewards), critic)[: len(q)]


def compared(q: Array, g: Array) -> dict[str, Any]:
    bias, spread = q - g, np.linspace(0, len(q) - 1, min(len(q), SAMPLES)).astype(int)
    low, median, high = np.quantile(bias, [0.1, 0.5, 0.9]).tolist()
    return {
        "q_mean": float(q.mean()),
        "mc_return_mean": float(g.mean()),
        "q_bias_mean": float(bias.mean()),
        "q_bias_normalized": float((bias / np.maximum(np.abs(g), NORMALIZER_FLOOR)).mean()),
        "q_bias_p10": low,
        "q_bias_p50": median,
        "q_bias_p90": high,
        "q_overestimated_share": float((bias > 0).mean()),
        "q_samples": np.stack([g[spread], q[spread]], axis=1).tolist(),
    }


def _returns(episode: Episode, steps: int, critic: Critic) -> Array:
    """G_t = r_t + γ (G_{t+1} - α log π(a_{t+1} | s_{t+1})). α is 0 but for SAC."""
    rewards = np.clip(episode.rewards[:steps], -critic.reward_clip, critic.reward_clip)
    rewards[:-1] -= critic.gamma * critic.temperature * np.array(episode.log_densities[1:steps])
    return discounted_returns(rewards, critic.gamma)
