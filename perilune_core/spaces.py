"""An environment's spaces as plain data, and the map between network and environment actions."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from perilune_core.arrays import Array, Arrays, Column, Schema


class ContinuousActions:
    """A bounded Box. Networks, noise and replay see it flat and scaled to [-1, 1]."""

    kind: ClassVar[str] = "continuous"

    def __init__(self, low: Array, high: Array) -> None:
        self.low, self.high, self.size = low, high, low.size
        self.column = Column("float32", (self.size,))
        self._centre, self._radius = low / 2 + high / 2, high / 2 - low / 2
        self._unit = low.ndim == 1 and (low == -1).all() and (high == 1).all()

    def to_env(self, actions: Array) -> Array:
        if self._unit:
            return actions.astype(self.low.dtype)
        scaled = actions.reshape(-1, *self.low.shape) * self._radius + self._centre
        # Rounding can step just outside the bounds.
        return np.minimum(np.maximum(scaled, self.low), self.high).astype(self.low.dtype)

    def random(self, rng: np.random.Generator, count: int) -> Array:
        return rng.uniform(-1, 1, (count, self.size)).astype(np.float32)

    def arrays(self) -> Arrays:
        return {"low": self.low, "high": self.high}


class DiscreteActions:
    """A Discrete space. Networks and replay count its actions from 0."""

    kind: ClassVar[str] = "discrete"

    def __init__(self, size: int, start: int = 0) -> None:
        self.size, self.start, self.column = size, start, Column("int32", choices=size)

    def to_env(self, actions: Array) -> Array:
        return actions.astype(np.int64) + self.start

    def random(self, rng: np.random.Generator, count: int) -> Array:
        return rng.integers(self.size, size=count)

    def arrays(self) -> Arrays:
        return {"size": np.array(self.size), "start": np.array(self.start)}


Actions = ContinuousActions | DiscreteActions


def actions_from(arrays: Arrays) -> Actions:
    if "low" in arrays:
        return ContinuousActions(arrays["low"], arrays["high"])
    return DiscreteActions(int(arrays["size"]), int(arrays["start"]))


@dataclass(frozen=True)
class Spaces:
    observation: Column
    actions: Actions

    @property
    def observation_size(self) -> int:
        return math.prod(self.observation.shape)

    def transition_schema(self) -> Schema:
        """`discount` multiplies the next observation's value: γ^steps, or 0 after termination."""
        return {
            "observation": self.observation,
            "action": self.actions.column,
            "reward": Column("float32"),
            "discount": Column("float32"),
            "next_observation": self.observation,
        }

    def describe(self) -> str:
        """Equal for two environments exactly when one policy fits both."""
        actions = {name: array.tolist() for name, array in self.actions.arrays().items()}
        return f"{self.observation.dtype} {list(self.observation.shape)}, actions {actions}"
