"""An environment's spaces as plain data, and the map between network and environment actions."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from perilune_core.arrays import Array, Arrays, Column, Schema
from perilune_core.layout import Layout


class Actions:
    kind: ClassVar[str]
    size: int  # of the network's output that chooses one
    column: Column
    edges: Array  # where each choice's outputs begin, and where the last end

    def features(self, actions: Array) -> Array:
        """As a critic takes them: one-hot."""
        features = np.zeros((len(actions), self.size), np.float32)
        np.put_along_axis(features, actions.reshape(len(actions), -1) + self.edges[:-1], 1, axis=1)
        return features

    def to_env(self, actions: Array) -> Array:
        """From a batch in the network's units to one in the environment's."""
        raise NotImplementedError

    def each_for_env(self, actions: Array) -> Any:
        """The same, as a sequence whose items `env.step` takes."""
        return self.to_env(actions)

    def from_env(self, actions: Array) -> Array:
        raise NotImplementedError

    def random(self, rng: np.random.Generator, count: int, mask: Array | None = None) -> Array:
        raise NotImplementedError

    def arrays(self) -> Arrays:
        raise NotImplementedError


class ContinuousActions(Actions):
    """A bounded Box. Networks, noise and replay see it flat and scaled to [-1, 1]."""

    kind = "continuous"

    def __init__(self, low: Array, high: Array) -> None:
        self.low, self.high, self.size = low, high, low.size
        self.column = Column("float32", (self.size,), bound=1.0)
        self.whole = low.dtype.kind != "f"
        self.centre, self.radius = low / 2 + high / 2, high / 2 - low / 2 + self.whole / 2
        self._unit = low.ndim == 1 and not self.whole and (low == -1).all() and (high == 1).all()

    def features(self, actions: Array) -> Array:
        return actions.clip(-1, 1)

    def to_env(self, actions: Array) -> Array:
        if self._unit:
            return actions.astype(self.low.dtype)
        scaled = actions.reshape(-1, *self.low.shape) * self.radius + self.centre
        scaled = np.rint(scaled) if self.whole else scaled
        # Rounding can step just outside the bounds.
        return np.minimum(np.maximum(scaled, self.low), self.high).astype(self.low.dtype)

    def each_for_env(self, actions: Array) -> Any:
        batch = self.to_env(actions)
        return batch if self.low.ndim else [np.asarray(action) for action in batch]

    def from_env(self, actions: Array) -> Array:
        offsets = actions.reshape(len(actions), *self.low.shape) - self.centre
        scaled = (offsets / np.where(self.radius, self.radius, 1)).reshape(-1, self.size)
        return np.where(abs(scaled) < 1 + 1e-5, scaled.clip(-1, 1), scaled)

    def random(self, rng: np.random.Generator, count: int, mask: Array | None = None) -> Array:
        return rng.uniform(-1, 1, (count, self.size)).astype(np.float32)

    def arrays(self) -> Arrays:
        return {"low": self.low, "high": self.high}


class DiscreteActions(Actions):
    """A Discrete space. Networks and replay count its actions from 0."""

    kind = "discrete"

    def __init__(self, size: int, start: int = 0, dtype: Any = np.int64) -> None:
        self.size, self.start, self._dtype = size, start, dtype
        self.column, self.edges = Column("int32", choices=size), np.array([0, size])

    def to_env(self, actions: Array) -> Array:
        return (actions.astype(np.int64) + self.start).astype(self._dtype, copy=False)

    def from_env(self, actions: Array) -> Array:
        return actions.reshape(len(actions)) - np.int64(self.start)

    def random(self, rng: np.random.Generator, count: int, mask: Array | None = None) -> Array:
        if mask is None:
            return rng.integers(self.size, size=count)
        return np.where(mask, rng.random(mask.shape), -1).argmax(1)

    def arrays(self) -> Arrays:
        return {"size": np.array(self.size), "start": np.array(self.start, self._dtype)}


class Moves(DiscreteActions):
    """A board game's. Each symmetry is a row of `moves` and of `cells`, which it reorders."""

    kind = "board-game"

    def __init__(self, moves: Array, cells: Array, planes_dtype: str) -> None:
        super().__init__(moves.shape[1])
        self.moves, self.cells, self.planes_dtype = moves, cells, planes_dtype

    def transformed(self, rows: Arrays, symmetries: Array) -> Arrays:
        """Each position as it looks under its symmetry."""
        planes = rows["planes"].reshape(*rows["planes"].shape[:2], -1)
        planes = np.take_along_axis(planes, self.cells[symmetries, None], axis=2)
        policy = np.take_along_axis(rows["policy"], self.moves[symmetries], axis=1)
        return rows | {"planes": planes.reshape(rows["planes"].shape), "policy": policy}


class FactoredActions(Actions):
    """MultiDiscrete or MultiBinary: several choices at once, each counted from 0."""

    kind = "multi-discrete"

    def __init__(self, sizes: Array, starts: Array) -> None:
        self.sizes, self.starts, self.size = sizes, starts, int(sizes.sum())
        self.column = Column("int32", (sizes.size,), choices=int(sizes.max()))
        self.edges = np.append(0, sizes.cumsum())

    def to_env(self, actions: Array) -> Array:
        return (actions.reshape(-1, *self.sizes.shape) + self.starts).astype(self.starts.dtype)

    def from_env(self, actions: Array) -> Array:
        return actions.reshape(len(actions), -1) - self.starts.ravel().astype(np.int64)

    def random(self, rng: np.random.Generator, count: int, mask: Array | None = None) -> Array:
        return rng.integers(self.sizes.ravel(), size=(count, self.sizes.size))

    def arrays(self) -> Arrays:
        return {"sizes": self.sizes, "starts": self.starts}


def actions_from(arrays: Arrays) -> Actions:
    if "low" in arrays:
        return ContinuousActions(arrays["low"], arrays["high"])
    if "sizes" in arrays:
        return FactoredActions(arrays["sizes"], arrays["starts"])
    return DiscreteActions(int(arrays["size"]), int(arrays["start"]), arrays["start"].dtype)


@dataclass(frozen=True)
class Spaces:
    layout: Layout
    actions: Actions
    encoded_size: int | None = None  # once an encoder stands before the algorithm

    @property
    def observation_size(self) -> int:
        """The width of an observation as an algorithm gets it."""
        return self.encoded_size or self.layout.flat_size

    def transition_schema(self) -> Schema:
        """`discount` multiplies the next observation's value: γ^steps, or 0 after termination."""
        columns = self.layout.columns
        return {
            **{name: column for name, column in columns.items() if name != "mask"},
            "action": self.actions.column,
            "reward": Column("float32"),
            "discount": Column("float32", bound=1.0),
            **{f"next_{name}": column for name, column in columns.items()},
        }

    def describe(self) -> str:
        """Equal for two environments exactly when one policy fits both."""
        actions = {name: array.tolist() for name, array in self.actions.arrays().items()}
        return f"{self.layout.describe()}, actions {actions}"
