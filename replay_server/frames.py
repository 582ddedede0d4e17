"""Stores each distinct plane of an image once, however many rows and stacks it appears in.

Planes are matched by their content, so it does not matter who stacked them or in which order.
"""

import numpy as np

from perilune_core.arrays import Array

_GROWTH_BYTES = 32 * 2**20
# A slot's count, its hash, and its entry in the index.
BYTES_BESIDE_A_PLANE = 130


class Frames:
    """Planes of one shape, each in a slot for as long as some row refers to it."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self._planes = np.empty((0, *shape), np.uint8)
        self._uses, self._hashes = np.empty(0, np.int64), np.empty(0, np.int64)
        self._slots: dict[int, int] = {}
        self._free: list[int] = []

    def __len__(self) -> int:
        return len(self._planes) - len(self._free)

    def add(self, images: Array) -> Array:
        """From [..., height, width] to the slots [...]."""
        planes = images.reshape(-1, *self._planes.shape[1:])
        slots = np.array([self._slot_for(plane) for plane in planes], np.int64)
        np.add.at(self._uses, slots, 1)
        return slots.reshape(images.shape[:-2])

    def release(self, slots: Array) -> None:
        np.subtract.at(self._uses, slots, 1)
        for slot in np.unique(slots[self._uses[slots] == 0]).tolist():
            if self._slots.get(key := int(self._hashes[slot])) == slot:
                del self._slots[key]
            self._free.append(slot)

    def get(self, slots: Array) -> Array:
        return self._planes.take(slots, axis=0)

    def _slot_for(self, plane: Array) -> int:
        data = plane.tobytes()
        slot = self._slots.get(key := hash(data))
        if slot is None or self._planes[slot].tobytes() != data:
            if not self._free:
                self._grow(max(1, _GROWTH_BYTES // (len(data) + BYTES_BESIDE_A_PLANE)))
            slot = self._slots[key] = self._free.pop()
            self._planes[slot], self._hashes[slot] = plane, key
        return slot

    def _grow(self, count: int) -> None:
        """In place: the system remaps a large block, so memory never holds two copies."""
        size = len(self._planes)
        for array in (self._planes, self._uses, self._hashes):
            array.resize((size + count, *array.shape[1:]), refcheck=False)
        self._free = list(range(size + count - 1, size - 1, -1))
