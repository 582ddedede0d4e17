"""The shape of the image encoder, and its forward pass in NumPy."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from perilune_core.arrays import Array, Arrays

LAYER_NORM_EPSILON = 1e-5
_MAX_POSITIONS = 144
# An image's patches take some 25 times its own memory.
_ENCODED_AT_ONCE = 64


class Layer(NamedTuple):
    kernel: int
    stride: int
    channels: int


def plan(height: int, width: int) -> tuple[list[Layer], int]:
    """The layers for an image of this size, and how many values they put out.

    From 36 pixels a side they are those of Mnih et al. 2015, with more for a large image.
    """
    small = min(height, width) < 36
    waiting = [(4, 2, 16), (3, 2, 32)] if small else [(8, 4, 32), (4, 2, 64), (3, 1, 64)]
    layers: list[Layer] = []
    while waiting or (height * width > _MAX_POSITIONS and min(height, width) >= 3):
        layers.append(layer := Layer(*(waiting.pop(0) if waiting else (3, 2, 64))))
        height, width = ((side - layer.kernel) // layer.stride + 1 for side in (height, width))
    return layers, height * width * layers[-1].channels


def folded(images: Array, fold: int) -> Array:
    """From bytes [B, planes, H, W] to [B, H / fold, W / fold, planes * fold²].

    The first layer's kernel is twice its stride, so on this it is a 2 x 2 kernel with many
    channels, which runs far quicker than a large kernel with few.
    """
    count, planes, height, width = images.shape
    rows, columns = height // fold, width // fold
    # A run of `fold` bytes moves as one integer.
    runs = np.ascontiguousarray(images[:, :, : rows * fold, : columns * fold]).view(f"u{fold}")
    moved = runs.reshape(count, planes, rows, fold, columns).transpose(0, 2, 4, 1, 3)
    return moved.copy().view(np.uint8).reshape(count, rows, columns, planes * fold * fold)


def encode(
    images: Array, arrays: Arrays, convolve: Callable[[Array], Array] | None = None
) -> Array:
    """What `networks.encoders.ImageEncoder` computes. `convolve` stands in for `convolved`."""
    if len(images) > _ENCODED_AT_ONCE:
        parts = np.array_split(images, -(-len(images) // _ENCODED_AT_ONCE))
        return np.concatenate([encode(part, arrays, convolve) for part in parts])
    layers, _ = plan(*images.shape[2:])
    x = folded(images, layers[0].stride)
    x = convolve(x) if convolve else convolved(x.astype(np.float32), layers, arrays)
    x = (arrays["dense.weight"] @ x.reshape(len(x), -1).T).T + arrays["dense.bias"]
    return np.tanh(layer_norm(x))


def convolved(x: Array, layers: list[Layer], arrays: Arrays) -> Array:
    for index, layer in enumerate(layers):
        weight, stride = arrays[f"{index}.weight"], layer.stride if index else 1  # [k, k, in, out]
        windows = sliding_window_view(x, weight.shape[:2], axis=(1, 2))[:, ::stride, ::stride]
        patches = windows.transpose(0, 1, 2, 4, 5, 3).reshape(-1, weight[..., 0].size)
        x = (patches @ weight.reshape(-1, layer.channels)).reshape(*windows.shape[:3], -1)
        x += arrays[f"{index}.bias"]
        np.maximum(x, 0, out=x)
    return x


def layer_norm(x: Array) -> Array:
    x = x - x.mean(-1, keepdims=True)
    return x / np.sqrt(np.square(x).mean(-1, keepdims=True) + LAYER_NORM_EPSILON)
