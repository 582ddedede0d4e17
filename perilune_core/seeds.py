"""Random streams. No two of them overlap, within a run or between runs of different seeds."""

from enum import IntEnum

import numpy as np

# Environment seeds: choosing the best policy, scoring it and training never share one.
SELECTION_SEEDS = range(1_000_000, 2_000_000)
HELD_OUT_SEEDS = range(2_000_000, 3_000_000)
TRAINING_SEEDS = range(3_000_000, 2**31)


class Stream(IntEnum):
    WORKER = 0
    NETWORKS = 1
    UPDATE_NOISE = 2
    SAMPLER = 3


def generator(seed: int, stream: Stream, *key: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(stream, *key)))
