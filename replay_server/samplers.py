"""Which slots of a table a batch is drawn from."""

import numpy as np

from perilune_core.arrays import Array

# Keeps a row with no error drawable, and its importance weight finite.
MIN_PRIORITY = 1e-6


class SumTree:
    """Draws slots in proportion to their values, many at a time.

    The tree is cut off where a level has about `TOP` nodes. One cumulative sum over those costs
    less than walking a whole block of draws down the levels above them.
    """

    TOP = 2**15

    def __init__(self, size: int) -> None:
        depth = (max(size - 1, 0) // self.TOP).bit_length()
        top = -(-size // 2**depth)
        self._levels = [np.zeros(top * 2**level) for level in range(depth + 1)]
        self.values = self._levels[-1]

    def set(self, slots: Array, values: Array | float) -> None:
        self.values[slots] = values
        # Parents are summed afresh, not adjusted, so rounding errors cannot build up.
        for parents, children in zip(self._levels[-2::-1], self._levels[:0:-1], strict=True):
            slots = slots >> 1
            pairs = children.reshape(-1, 2).take(slots, axis=0)
            parents[slots] = pairs[:, 0] + pairs[:, 1]

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """Independent draws. Rounding may, very rarely, give a slot whose value is 0."""
        edges = np.zeros(len(self._levels[0]) + 1)
        self._levels[0].cumsum(out=edges[1:])
        # Sorted points walk each level in memory order. The shuffle deals them out again.
        points = np.sort(rng.random(count)) * edges[-1]
        nodes = edges[1:-1].searchsorted(points, side="right")
        points -= edges[nodes]
        for level in self._levels[1:]:
            nodes <<= 1
            left = level.take(nodes)
            right = points >= left
            points -= left * right
            nodes += right
        rng.shuffle(nodes)
        return nodes


class Prioritised:
    """Proportional prioritised replay (Schaul et al. 2016)."""

    def __init__(self, capacity: int, exponent: float, max_priority: float) -> None:
        self._tree, self._exponent, self.max_priority = SumTree(capacity), exponent, max_priority

    def add(self, slots: Array) -> None:
        """New rows get the highest priority so far, so that each is soon seen."""
        self._tree.set(slots, self.max_priority**self._exponent)

    def update(self, slots: Array, priorities: Array) -> None:
        priorities = np.maximum(priorities, MIN_PRIORITY)
        self.max_priority = float(priorities.max(initial=self.max_priority))
        self._tree.set(slots, priorities**self._exponent)

    def priorities(self, slots: Array) -> Array:
        return self._tree.values[slots] ** (1 / self._exponent)

    def draw(
        self, batches: int, batch_size: int, importance_exponent: float, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Slots, and importance weights whose largest in each batch is 1."""
        slots = self._tree.draw(batches * batch_size, rng)
        values = self._tree.values.take(slots)
        while not values.all():
            slots[values == 0] = self._tree.draw(int((values == 0).sum()), rng)
            values = self._tree.values.take(slots)
        values = values.reshape(batches, batch_size)
        ratios = (values.min(1, keepdims=True) / values).astype(np.float32)
        # NumPy has vector kernels for exp and log, but on most CPUs none for a power.
        return slots, np.exp(np.log(ratios) * importance_exponent).ravel()
