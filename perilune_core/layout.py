"""How an observation of any space is laid out in a table's columns.

| Column        | Holds                                                             |
| `observation` | every Box and MultiBinary, end to end; a lone Box keeps its shape |
| `category`    | every Discrete and MultiDiscrete, as indices from 0               |
| `image.N`     | one image, as planes of bytes [planes, height, width]             |
| `mask`        | which discrete actions are legal                                  |
"""

import json
import math
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np

from perilune_core.arrays import Array, Arrays, Column, Schema, row_count
from perilune_core.normalizer import normalize

MASK_KEY = "action_mask"


@dataclass(frozen=True)
class Leaf:
    """One space that is neither a Dict nor a Tuple. `path` leads to it."""

    path: tuple[str | int, ...]
    shape: tuple[int, ...]
    dtype: str = "float32"  # as stored
    sizes: tuple[int, ...] = ()  # for categories, how many values each has
    starts: tuple[int, ...] = ()  # and the first of them
    axes: tuple[int, ...] = ()  # for an image, the order that puts height and width last
    gain: float = 0.0  # for an image of floats, what brings it to 0..255
    new_planes: int = 0  # for an image, about how many of its planes each step brings

    @property
    def name(self) -> str:
        return ".".join(map(str, self.path))

    @property
    def planes(self) -> tuple[int, int, int]:
        *rest, height, width = (self.shape[axis] for axis in self.axes)
        return math.prod(rest), height, width

    def within(self, observation: Any) -> Array:
        for key in self.path:
            observation = observation[key]
        return np.asarray(observation)

    def stored(self, value: Array) -> Array:
        """One value or a batch, in the order and units of its column."""
        lead = value.ndim - len(self.shape)
        if self.axes:
            if self.gain:
                if not np.isfinite(value).all():
                    raise ValueError("the environment returned a NaN or infinite observation")
                value = np.rint(value * self.gain).clip(0, 255)
            return value.transpose(*range(lead), *(lead + axis for axis in self.axes))
        if self.sizes:
            indices = value.reshape(*value.shape[:lead], len(self.sizes)) - np.array(self.starts)
            if not ((indices >= 0) & (indices < self.sizes)).all():
                raise ValueError(f"the observation {self.name} is outside its space: {value}")
            return indices
        return value


def nested(values: dict[tuple[str | int, ...], Any]) -> Any:
    """An observation, from its leaves' values by their paths."""
    if () in values:
        return values[()]
    keys = {path[0] for path in values}
    return {key: nested({p[1:]: v for p, v in values.items() if p[0] == key}) for key in keys}


@dataclass(frozen=True)
class Layout:
    leaves: tuple[Leaf, ...]
    mask_from: str = ""  # "observation", "info" or "method"
    mask_size: int = 0

    @classmethod
    def box(cls, shape: tuple[int, ...]) -> "Layout":
        return cls((Leaf((), shape),))

    @cached_property
    def is_box(self) -> bool:
        first = self.leaves[0]
        return not (first.path or first.sizes or first.axes)

    @cached_property
    def vector(self) -> Column:
        """The column `observation`, which is left out if it is empty."""
        leaves = [leaf for leaf in self.leaves if not (leaf.sizes or leaf.axes)]
        shape = leaves[0].shape if self.is_box else (sum(math.prod(each.shape) for each in leaves),)
        return Column("uint8" if {leaf.dtype for leaf in leaves} == {"uint8"} else "float32", shape)

    @cached_property
    def categories(self) -> list[int]:
        return [size for leaf in self.leaves for size in leaf.sizes]

    @cached_property
    def images(self) -> dict[str, Leaf]:
        images = [leaf for leaf in self.leaves if leaf.axes]
        return {f"image.{index}": leaf for index, leaf in enumerate(images)}

    @property
    def flat_size(self) -> int:
        """The width of `flat`."""
        return math.prod(self.vector.shape) + sum(self.categories)

    @cached_property
    def columns(self) -> Schema:
        columns = {"observation": self.vector} if math.prod(self.vector.shape) else {}
        if self.categories:
            columns["category"] = Column("int32", (len(self.categories),), max(self.categories))
        for name, leaf in self.images.items():
            columns[name] = Column("uint8", leaf.planes, new_planes=leaf.new_planes)
        return columns | ({"mask": Column("bool", (self.mask_size,))} if self.mask_from else {})

    def empty(self, count: int) -> Arrays:
        return {name: np.empty((count, *c.shape), c.dtype) for name, c in self.columns.items()}

    def of(self, rows: Arrays, side: str) -> Arrays:
        """Its columns among a table's rows. `side` is "" or "next_"."""
        return {name: rows[side + name] for name in self.columns if side + name in rows}

    def put(self, rows: Arrays, at: int | slice, observation: Any) -> None:
        """Store one observation at an index, or a batch in a slice. The mask is left as it is."""
        if self.is_box:
            rows["observation"][at] = observation
            return
        for leaf, column, span in self._places:
            target = rows[column][at, span]
            target[...] = leaf.stored(leaf.within(observation)).reshape(target.shape)

    def batch_size(self, observation: Any) -> int | None:
        """None for a single observation. Raises if it is neither that nor a batch."""
        leads = set()
        for leaf in self.leaves:
            try:
                shape = leaf.within(observation).shape
            except (LookupError, TypeError) as error:
                raise ValueError(f"the observation has no part {leaf.name}") from error
            if leaf.shape not in (shape, shape[1:]):
                raise ValueError(
                    f"expected an observation {leaf.name}{' ' * bool(leaf.path)}of shape "
                    f"{leaf.shape} or a batch of them, got {shape}"
                )
            leads.add(None if shape == leaf.shape else shape[0])
        if len(leads) > 1:
            raise ValueError("the parts of the observation differ in their batch size")
        return leads.pop()

    def flat(self, rows: Arrays, scaling: Arrays) -> Array:
        """All but the images as a network takes it: normalised values, then one-hot categories."""
        if self.is_box:
            return normalize(rows["observation"], **scaling)
        count, values = row_count(rows), math.prod(self.vector.shape)
        flat = np.zeros((count, self.flat_size), np.float32)
        if values:
            flat[:, :values] = normalize(rows["observation"], **scaling)
        if self.categories:
            offsets = values + np.cumsum([0, *self.categories[:-1]])
            np.put_along_axis(flat, rows["category"] + offsets, 1, axis=1)
        return flat

    def arrays(self) -> Arrays:
        """For a policy's weights. A lone Box needs nothing but its normaliser's shape."""
        if self.is_box and not self.mask_from:
            return {}
        return {"layout": np.frombuffer(json.dumps(asdict(self)).encode(), np.uint8)}

    @classmethod
    def of_policy(cls, arrays: Arrays) -> "Layout":
        if "layout" not in arrays:
            return cls.box(arrays["observation.mean"].shape)
        stored = json.loads(arrays["layout"].tobytes())
        leaves = tuple(
            Leaf(**{key: tuple(v) if isinstance(v, list) else v for key, v in leaf.items()})  # type: ignore[arg-type]
            for leaf in stored["leaves"]
        )
        return cls(**stored | {"leaves": leaves})

    def describe(self) -> str:
        """Equal for two layouts exactly when their columns mean the same."""
        parts = []
        for leaf in self.leaves:
            kind = f"categories {list(leaf.sizes)} from {list(leaf.starts)}" if leaf.sizes else ""
            kind = kind or ("image" if leaf.axes else leaf.dtype)
            parts.append(f"{leaf.name}{': ' * bool(leaf.path)}{kind} {list(leaf.shape)}")
        return ", ".join(parts) + ", masked" * bool(self.mask_from)

    @cached_property
    def _places(self) -> list[tuple[Leaf, str, slice]]:
        places = [(leaf, column, slice(None)) for column, leaf in self.images.items()]
        ends = {"observation": 0, "category": 0}
        for leaf in self.leaves:
            if not leaf.axes and (size := math.prod(leaf.shape)):
                column = "category" if leaf.sizes else "observation"
                places.append((leaf, column, slice(ends[column], ends[column] + size)))
                ends[column] += size
        return places
