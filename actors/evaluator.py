"""The evaluator: scores one snapshot at a time for return and Q-bias."""

from collections.abc import Callable, Generator, Sequence
from functools import partial
from typing import Any

import numpy as np

from perilune_core.arrays import Array, Arrays
from perilune_core.background import finished
from perilune_core.environments import Env
from perilune_core.policy import Critic, Policy
from perilune_core.settings import RunSettings
from perilune_core.spaces import Spaces
from perilune_core.weights import Snapshot, Weights

from . import q_bias
from .episodes import Episode, fly

Scores = dict[str, Any]


def evaluation(
    settings: RunSettings,
    spaces: Spaces,
    weights: Weights,
    seeds: Sequence[int],
    rivals: Sequence[Snapshot] = (),
) -> Generator[None, None, Scores]:
    policy, critic = Policy(weights, settings.algorithm.encoder), Critic(weights)
    tail = q_bias.tail_steps(critic.gamma) if critic.exists else 0
    run = partial(fly, settings.env, spaces, seeds=seeds, at_once=2 * settings.workers.envs)
    best, rng = partial(_best, policy), np.random.default_rng(seeds[0])

    def sampled(rows: Arrays) -> tuple[Array, Array, Array]:
        inputs = policy.read(rows)
        actions, log_densities = policy.sample(inputs, rng)
        return inputs.features, policy.within_bounds(actions), log_densities

    if critic.values_sampling:
        scored = yield from run(best, tail=0)
        judged = yield from run(sampled, tail=tail)
    else:
        scored = judged = yield from run(best, tail=tail)
    returns = np.array([episode.total_reward for episode in scored])
    successes = [episode.success for episode in scored if episode.success is not None]
    return {
        "episodes": len(scored),
        "return_mean": float(returns.mean()),
        "return_std": float(returns.std()),
        "success_rate": sum(successes) / len(scored) if successes else None,
        **(q_bias.measure(judged, critic) if critic.exists else {}),
    }


def watched_episode(
    settings: RunSettings, spaces: Spaces, weights: Weights, seed: int, watch: Callable[[Env], None]
) -> tuple[Episode, tuple[Array, Array] | None]:
    """One episode of the deterministic policy, and each step's Q and the return that followed."""
    policy, critic = Policy(weights, settings.algorithm.encoder), Critic(weights)
    tail = q_bias.tail_steps(critic.gamma) if critic.exists else 0
    [episode] = finished(fly(settings.env, spaces, partial(_best, policy), [seed], tail, 1, watch))
    return episode, q_bias.along(episode, critic) if critic.exists else None


def _best(policy: Policy, rows: Arrays) -> tuple[Array, Array, Array]:
    inputs = policy.read(rows)
    return inputs.features, policy.best(inputs), np.zeros(len(inputs.features))


class Evaluator:
    def __init__(
        self,
        evaluate: Callable[..., Generator[None, None, Scores]],
        settings: RunSettings,
        spaces: Spaces,
    ) -> None:
        self._evaluate = partial(evaluate, settings, spaces)
        self._work: Generator[None, None, Scores] | None = None
        self._scores: Scores | None = None

    def begin(self, weights: Weights, seeds: Sequence[int], rivals: Sequence[Snapshot]) -> None:
        self._work = self._evaluate(weights, seeds, rivals)

    def step(self) -> bool:
        if self._work is not None:
            try:
                next(self._work)
            except StopIteration as done:
                self._work, self._scores = None, done.value
        return self._work is not None

    def report(self) -> Scores | None:
        scores, self._scores = self._scores, None
        return scores

    def close(self) -> None:
        if self._work is not None:
            self._work.close()
