"""Observation scaling. It is part of the weights, so it always travels with its networks."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from perilune_core.arrays import Array, Arrays, Column

CLIP = 10.0
_MIN_VARIANCE = 1e-12


@dataclass(frozen=True)
class Normalizer:
    """Running moments in float64, shaped like one observation."""

    mean: Array
    variance: Array
    count: Array

    @classmethod
    def fixed(cls, observation: Column) -> "Normalizer":
        """Maps bytes to [0, 1] and leaves floats as they are, until it has seen data."""
        spread = 255.0 if observation.dtype == "uint8" else 1.0
        return cls(np.zeros(observation.shape), np.full(observation.shape, spread**2), np.zeros(()))

    def including(self, observations: Array) -> "Normalizer":
        """Merge in a batch (Chan et al. 1979)."""
        count = self.count + len(observations)
        share = len(observations) / count
        shift = observations.mean(0, dtype=np.float64) - self.mean
        variance = share * observations.var(0, dtype=np.float64) + (1 - share) * (
            self.variance + share * shift**2
        )
        return Normalizer(*map(np.asarray, (self.mean + share * shift, variance, count)))

    def arrays(self) -> Arrays:
        """What `normalize` needs. A value that has never varied is only shifted."""
        variance = np.where(self.variance > _MIN_VARIANCE, self.variance, 1.0)
        return {
            "mean": np.asarray(self.mean, np.float32),
            "scale": np.asarray(variance**-0.5, np.float32),
            "clip": np.array(CLIP if self.count else math.inf, np.float32),
        }


def normalize(observations: Array, mean: Array, scale: Array, clip: Array) -> Array:
    """Raw observations, with any leading dimensions, as float32 rows."""
    x = np.asarray(np.subtract(observations, mean, dtype=np.float32))
    x *= scale
    return np.minimum(np.maximum(x, -clip, out=x), clip, out=x).reshape(-1, mean.size)


def lone_normalizer(mean: Array, scale: Array, clip: Array) -> Callable[[Array], Array]:
    """`normalize` for one observation, with no arithmetic where that would change nothing."""
    if mean.any() or (scale != 1).any() or clip < math.inf:
        return partial(normalize, mean=mean, scale=scale, clip=clip)
    return lambda observation: observation.astype(np.float32, copy=False).reshape(1, -1)
