"""95 % confidence intervals of a mean."""

import math
from functools import cache

import numpy as np


def margin(std: float, count: int) -> float:
    """Half the interval's width, where `std` divides by `count`. 0 for a single value."""
    return _student(count - 1) * std / math.sqrt(count - 1) if count > 1 else 0.0


@cache
def _student(freedom: int) -> float:
    """With t = √n tan θ, the density of Student's t is in proportion to cos^(n - 1) θ."""
    edges = np.linspace(0, math.pi / 2, 20_001)
    mass = np.cumsum(np.cos((edges[1:] + edges[:-1]) / 2) ** (freedom - 1))
    return math.sqrt(freedom) * math.tan(np.interp(0.95 * mass[-1], mass, edges[1:]))
