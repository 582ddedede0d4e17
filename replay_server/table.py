"""A ring of rows in named columns. Ids only grow; the row with id i lives in slot i % capacity."""

import numpy as np

from perilune_core import machine
from perilune_core.arrays import Array, Arrays, Schema, row_count
from perilune_core.errors import BadInput
from replay_server.rpc import Malformed
from replay_server.samplers import Prioritised
from replay_server.wire import MAX_ROWS_PER_CALL, row_bytes

_PRIORITY_BYTES = 16


def require_room(schema: Schema, rows: int, prioritised: bool) -> None:
    each = row_bytes(schema) + _PRIORITY_BYTES * prioritised
    room = int(0.9 * machine.memory_bytes())
    if rows * each > room:
        raise BadInput(
            f"a replay buffer of {rows:,} rows needs {rows * each / 1e9:,.1f} GB, and "
            f"{room / 1e9:,.1f} GB is the most that fits here: "
            f"set replay.capacity to {room // each:,} or less"
        )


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
        # The system hands over these pages only as they are written.
        self._columns = {n: np.zeros((capacity, *c.shape), c.dtype) for n, c in schema.items()}

    def __len__(self) -> int:
        return self.end_id - self.first_id

    def check(self, rows: Arrays) -> int:
        """The number of rows, if all of them are fit to store."""
        if not rows:
            return 0
        if rows.keys() != self.schema.keys():
            raise Malformed(f"rows must have exactly the columns {', '.join(self.schema)}")
        count = next(iter(rows.values())).shape[:1] or (0,)
        if count[0] > MAX_ROWS_PER_CALL:
            raise Malformed(f"a call may carry {MAX_ROWS_PER_CALL:,} rows at most")
        for name, column in self.schema.items():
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
        return int(count[0])

    def insert(self, rows: Arrays) -> None:
        count = row_count(rows)
        kept = min(count, self.capacity)
        self.end_id += count
        self.first_id = max(self.first_id, self.end_id - self.capacity)
        start = (self.end_id - kept) % self.capacity
        before_wrap = min(kept, self.capacity - start)
        for name, array in rows.items():
            self._columns[name][start : start + before_wrap] = array[count - kept :][:before_wrap]
            self._columns[name][: kept - before_wrap] = array[count - kept + before_wrap :]
        if self.priorities and kept:
            self.priorities.add(np.arange(start, start + kept) % self.capacity)

    def sample(self, batches: int, batch_size: int, importance_exponent: float) -> Arrays:
        if self.priorities is None:
            return self.read(self.rng.integers(self.first_id, self.end_id, batches * batch_size))
        slots, weights = self.priorities.draw(batches, batch_size, importance_exponent, self.rng)
        lap, oldest = divmod(self.first_id, self.capacity)
        ids = slots + (lap + (slots < oldest)) * self.capacity
        return self._gather(slots) | {"id": ids, "weight": weights}

    def read(self, ids: Array) -> Arrays:
        return self._gather(self._slots(ids))

    def prioritise(self, ids: Array, priorities: Array) -> None:
        if self.priorities:
            held = (ids >= self.first_id) & (ids < self.end_id)
            self.priorities.update(self._slots(ids[held]), priorities[held])

    def _slots(self, ids: Array) -> Array:
        return ids - ids // self.capacity * self.capacity  # NumPy vectorises this, but not %

    def _gather(self, slots: Array) -> Arrays:
        return {name: column.take(slots, axis=0) for name, column in self._columns.items()}
