"""The interface between an update rule and the engine."""

from typing import NamedTuple

from torch import Tensor, nn

from perilune_core.arrays import Arrays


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


class Algorithm(nn.Module):
    """An update rule. All that it remembers is in parameters and buffers, so `state_dict` has it.

    A class that itself says `capturable = True` has its `update` recorded once and then replayed.
    So its shapes are fixed, it reads no tensor's value into Python, it changes state only in
    place, and its random numbers are `batch.noise`.
    """

    head: str  # how `policy.Policy` turns the actor's output into an action
    period = 1  # `update` may branch on its phase, the update count modulo this
    noise_draws = 0

    def update(self, batch: Transitions, phase: int) -> dict[str, Tensor]:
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
