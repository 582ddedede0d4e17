"""The interface between an update rule and the engine."""

from typing import Any, NamedTuple

import numpy as np
from torch import Tensor, nn

from perilune_core.arrays import Array, Arrays


class Transitions(NamedTuple):
    """One batch: observations normalised, rewards scaled, actions in [-1, 1] or as indices."""

    observation: Tensor  # [B, features]
    action: Tensor  # [B, actions] or [B]
    reward: Tensor  # [B]
    discount: Tensor  # [B]
    next_observation: Tensor  # [B, features]
    weight: Tensor  # [B], the importance weight
    noise: Tensor  # [noise_draws, B, actions], standard normal
    next_mask: Tensor | None = None  # [B, actions], which are legal


class Gradient(NamedTuple):
    """One that was estimated elsewhere."""

    gradient: Tensor  # [1, parameters]
    losses: Tensor  # [1, losses]


class Round(NamedTuple):
    """Rows that are used once. Steps are `in_order`, and come with their features."""

    rows: Arrays
    features: Array
    next_features: Array
    rng: np.random.Generator
    progress: float  # of the run, from 0 to 1


class Plan(NamedTuple):
    fields: Arrays  # of a batch, but for the observation and the weight, which the learner adds
    batches: Array  # [updates, B] indices into those; -1 pads


def in_order(steps: Arrays, reward_scale: float) -> Arrays:
    """Each stream's steps in a run, with `last` on those that the next row does not follow from."""
    order = np.lexsort((steps["step"], steps["stream"]))
    rows = {name: column[order] for name, column in steps.items()}
    stream, step, last = rows["stream"], rows["step"], np.ones(len(order), bool)
    last[:-1] = rows["ended"][:-1] | (stream[1:] != stream[:-1]) | (step[1:] != step[:-1] + 1)
    return rows | {"last": last, "reward": rows["reward"] * reward_scale}


class Algorithm(nn.Module):
    """An update rule. All that it remembers is in parameters and buffers, so `state_dict` has it.

    A class that itself says `capturable = True` has its `update` recorded once and then replayed.
    So its shapes are fixed, it reads no tensor's value into Python, it changes state only in
    place, and its random numbers are `batch.noise`. If it also says `overlappable = True`, two
    updates may run at once: each change in place is atomic, but what one reads the other may move.
    """

    head: str  # how `policy.Policy` turns the actor's output into an action
    Batch: Any = Transitions
    period = 1  # `update` may branch on its phase, the update count modulo this
    noise_draws = 0
    cells = 1  # how often a row meets each weight, which decides how many threads pay

    def plan(self, steps: Round) -> Plan:
        """The updates to make of a round, if its settings have rounds."""
        raise NotImplementedError

    def update(self, batch: Any, phase: int) -> dict[str, Tensor]:
        """Learn from one batch. Returns scalar losses, and `error` [members, B] for priorities.

        An encoder learns from the loss that is minimised with `through=batch.observation`.
        """
        raise NotImplementedError

    def actor_arrays(self) -> Arrays:
        """What a worker needs in order to act."""
        raise NotImplementedError

    def critic_arrays(self) -> Arrays:
        """What the evaluator needs besides, in order to measure bias."""
        return {}
