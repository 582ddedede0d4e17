"""Named arrays: the one shape that rows, weights and checkpoints travel in."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Arrays = dict[str, Array]


@dataclass(frozen=True)
class Column:
    """One column of a table. `shape` is that of a single row."""

    dtype: str
    shape: tuple[int, ...] = ()
    choices: int = 0  # if set, values are indices below this
    bound: float = 0.0  # if set, no value is further from 0
    new_planes: int = 0  # if set, it is an image [planes, H, W], with about this many new in a row


Schema = dict[str, Column]


def row_count(rows: Arrays) -> int:
    return len(next(iter(rows.values()), ()))


def concatenate(parts: list[Arrays]) -> Arrays:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def under(prefix: str, arrays: Arrays) -> Arrays:
    """The same arrays, named `prefix.name`."""
    return {f"{prefix}.{name}": array for name, array in arrays.items()}


def within(prefix: str, arrays: Arrays) -> Arrays:
    """The arrays named `prefix.name`, by `name`."""
    start = f"{prefix}."
    return {name.removeprefix(start): a for name, a in arrays.items() if name.startswith(start)}
