"""A ring of rows in named columns. Ids only grow; the row with id i lives in slot i % capacity."""

import numpy as np

from perilune_core.arrays import Array, Arrays, Schema, row_count
from replay_server.frames import Frames
from replay_server.rpc import Malformed
from replay_server.samplers import Prioritised
from replay_server.wire import MAX_ROWS_PER_CALL


def check_rows(schema: Schema, rows: Arrays) -> int:
    """The number of rows, if all of them are fit to store."""
    if not rows:
        return 0
    if rows.keys() != schema.keys():
        raise Malformed(f"rows must have exactly the columns {', '.join(schema)}")
    count = next(iter(rows.values())).shape[:1] or (0,)
    if count[0] > MAX_ROWS_PER_CALL:
        raise Malformed(f"a call may carry {MAX_ROWS_PER_CALL:,} rows at most")
    for name, column in schema.items():
        array, shape = rows[name], (*count, *column.shape)
        if array.dtype != column.dtype or array.shape != shape:
            raise Malformed(
                f"column {name} must be {column.dtype} {list(shape)}, "
                f"not {array.dtype} {list(array.shape)}"
            )
        if array.dtype.kind == "f" and not np.isfinite(array).all():
            raise Malformed(f"column {name} holds a NaN or an infinity")
        if column.choices and not ((array >= 0) & (array < column.choices)).all():
            raise Malformed(f"column {name} must hold indices below {column.choices}")
        if column.bound and np.abs(array).max(initial=0) > column.bound:
            raise Malformed(
                f"column {name} is out of bounds: it is stored within ±{column.bound:g}"
            )
    return int(count[0])


def unpacked(rows: Arrays) -> Arrays:
    """Undoes `RingTable.read_packed`."""
    plain = {name: array for name, array in rows.items() if "/" not in name}
    try:
        for name, indices in rows.items():
            column, _, planes = name.partition("/")
            if column and planes:
                plain[column] = rows[f"/{planes}"].take(indices, axis=0)
    except (LookupError, TypeError) as error:
        raise Malformed("an image column refers to a plane that is not there") from error
    return plain


class RingTable:
    def __init__(
        self,
        schema: Schema,
        capacity: int,
        rng: np.random.Generator,
        priorities: Prioritised | None = None,
        first_id: int = 0,
    ) -> None:
        self.schema, self.capacity, self.rng, self.priorities = schema, capacity, rng, priorities
        self.first_id = self.end_id = first_id
        images = {name: c.shape[1:] for name, c in schema.items() if c.new_planes}
        by_shape = {shape: Frames(shape) for shape in images.values()}
        self.frames = {name: by_shape[shape] for name, shape in images.items()}
        # The system hands over these pages only as they are written.
        self._columns = {
            name: np.zeros((capacity, c.shape[0]), np.int32)
            if name in images
            else np.zeros((capacity, *c.shape), c.dtype)
            for name, c in schema.items()
        }

    def __len__(self) -> int:
        return self.end_id - self.first_id

    def insert(self, rows: Arrays) -> None:
        count, oldest = row_count(rows), self.first_id
        if not (kept := min(count, self.capacity)):
            return
        overwritten = np.arange(oldest, min(self.end_id, self.end_id + count - self.capacity))
        rows = {name: array[count - kept :] for name, array in rows.items()}
        for name, frames in self.frames.items():
            rows[name] = frames.add(rows[name])
            frames.release(self._columns[name][self._slots(overwritten)])
        self.end_id += count
        self.first_id = max(oldest, self.end_id - self.capacity)
        start = (self.end_id - kept) % self.capacity
        before_wrap = min(kept, self.capacity - start)
        for name, array in rows.items():
            self._columns[name][start : start + before_wrap] = array[:before_wrap]
            self._columns[name][: kept - before_wrap] = array[before_wrap:]
        if self.priorities:
            self.priorities.add(np.arange(start, start + kept) % self.capacity)

    def sample(self, batches: int, batch_size: int, importance_exponent: float) -> Arrays:
        if self.priorities is None:
            ids = self.rng.integers(self.first_id, self.end_id, batches * batch_size)
            return self._gather(self._slots(ids))
        slots, weights = self.priorities.draw(batches, batch_size, importance_exponent, self.rng)
        lap, oldest = divmod(self.first_id, self.capacity)
        ids = slots + (lap + (slots < oldest)) * self.capacity
        return self._gather(slots) | {"id": ids, "weight": weights}

    def read_packed(self, ids: Array) -> Arrays:
        """The rows, with each image column as indices into planes that appear once."""
        rows = {name: column[self._slots(ids)] for name, column in self._columns.items()}
        for key, frames in enumerate(dict.fromkeys(self.frames.values())):
            slots = {name: rows.pop(name) for name, its in self.frames.items() if its is frames}
            used = np.unique(np.concatenate([each.ravel() for each in slots.values()]))
            rows |= {f"{name}/{key}": used.searchsorted(each) for name, each in slots.items()}
            rows[f"/{key}"] = frames.get(used)
        return rows

    def prioritise(self, ids: Array, priorities: Array) -> None:
        if self.priorities:
            held = (ids >= self.first_id) & (ids < self.end_id)
            self.priorities.update(self._slots(ids[held]), priorities[held])

    def _slots(self, ids: Array) -> Array:
        return ids - ids // self.capacity * self.capacity  # NumPy vectorises this, but not %

    def _gather(self, slots: Array) -> Arrays:
        rows = {name: column.take(slots, axis=0) for name, column in self._columns.items()}
        return rows | {name: frames.get(rows[name]) for name, frames in self.frames.items()}
