"""The noise of evolution strategies, which a worker and the learner both rebuild from a seed."""

import numpy as np

from perilune_core.arrays import Array, Arrays


def noise(seed: int, size: int) -> Array:
    return np.random.default_rng(seed).standard_normal(size, np.float32)


def perturbed(network: Arrays, seed: int, scale: float) -> Arrays:
    """The noise is laid out as `networks.mlp.Mlp.flat` is."""
    layers = range(sum(name.endswith(".weight") for name in network))
    names = [f"{layer}.{kind}" for layer in layers for kind in ("weight", "bias")]
    ends = np.cumsum([network[name].size for name in names])
    pieces = np.split(noise(seed, ends[-1]) * np.float32(scale), ends[:-1])
    return {
        name: network[name] + piece.reshape(network[name].T.shape).T
        for name, piece in zip(names, pieces, strict=True)
    }
