"""AlphaGo Zero's residual network, written once for every kind of layer, and its NumPy layers."""

from typing import Literal, Protocol, TypeVar

import numpy as np
from numpy.lib.stride_tricks import as_strided

from perilune_core.arrays import Array, Arrays

T = TypeVar("T")
Activation = Literal["relu", "tanh"] | None
# Positions are taken about this many cells at a time, so that their patches stay in the cache.
_CELLS_AT_ONCE = 512


class Layers(Protocol[T]):
    def conv(self, name: str, x: T, skip: T | None = None) -> T:
        """ReLU of the batch-normalised convolution, plus `skip`."""

    def dense(self, name: str, x: T, then: Activation = None) -> T:
        """Planes are flattened with their channels last."""


def forward(layers: Layers[T], x: T, blocks: int) -> tuple[T, T]:
    """The moves' logits [B, moves], and the value [B, 1] for the player to move."""
    x = layers.conv("stem", x)
    for block in range(blocks):
        x = layers.conv(f"block{block}b", layers.conv(f"block{block}a", x), skip=x)
    logits = layers.dense("moves", layers.conv("policy", x))
    hidden = layers.dense("hidden", layers.conv("value", x), "relu")
    return logits, layers.dense("outcome", hidden, "tanh")


def block_count(arrays: Arrays) -> int:
    return sum(name.startswith("block") for name in arrays) // 4


class BoardNetwork:
    """`arrays` has batch norm folded into weights [k, k, in, out] or [in, out], and biases."""

    def __init__(self, arrays: Arrays) -> None:
        self._arrays, self._blocks = arrays, block_count(arrays)

    def __call__(self, planes: Array) -> tuple[Array, Array]:
        size = max(1, _CELLS_AT_ONCE // planes[0, 0].size)
        x = planes.transpose(0, 2, 3, 1)
        parts = [forward(self, x[i : i + size], self._blocks) for i in range(0, len(x), size)]
        logits, values = map(np.concatenate, zip(*parts, strict=True))
        return logits, values[:, 0]

    def conv(self, name: str, x: Array, skip: Array | None = None) -> Array:
        weight, (count, height, width, channels) = self._arrays[f"{name}.weight"], x.shape
        if len(weight) == 3:
            padded = np.zeros((count, height + 2, width + 2, channels), np.float32)
            padded[:, 1:-1, 1:-1] = x
            board, row, cell, value = padded.strides
            shape = (count, height, width, 3, 3 * channels)
            x = as_strided(padded, shape, (board, row, cell, row, value))
        weight = weight.reshape(-1, weight.shape[-1])
        y = (x.reshape(-1, len(weight)) @ weight).reshape(count, height, width, -1)
        y += self._arrays[f"{name}.bias"]
        if skip is not None:
            y += skip
        return np.maximum(y, 0, out=y)

    def dense(self, name: str, x: Array, then: Activation = None) -> Array:
        y = x.reshape(len(x), -1) @ self._arrays[f"{name}.weight"] + self._arrays[f"{name}.bias"]
        return np.maximum(y, 0) if then == "relu" else np.tanh(y) if then else y
