"""The memory that a table will take, and whether this machine has it."""

import math

from perilune_core import machine
from perilune_core.arrays import Schema
from perilune_core.errors import BadInput
from replay_server.frames import BYTES_BESIDE_A_PLANE
from replay_server.wire import row_bytes

_PRIORITY_BYTES = 16


def needed_bytes(schema: Schema, rows: int, prioritised: bool, filled: int | None = None) -> int:
    """Images take memory only as rows are `filled`. A next observation is some other row's too."""
    images = {name: column for name, column in schema.items() if column.new_planes}
    each = row_bytes({name: column for name, column in schema.items() if name not in images})
    each += _PRIORITY_BYTES * prioritised + sum(4 * column.shape[0] for column in images.values())
    planes = sum(
        column.new_planes * (math.prod(column.shape[1:]) + BYTES_BESIDE_A_PLANE)
        for name, column in images.items()
        if not name.startswith("next_")
    )
    return rows * each + min(rows, filled or rows) * planes


def usable_bytes() -> int:
    return int(0.9 * machine.memory_bytes())


def require_room(schema: Schema, rows: int, prioritised: bool, filled: int) -> None:
    needed, room = needed_bytes(schema, rows, prioritised, filled), usable_bytes()
    if needed > room:
        raise BadInput(
            f"a replay buffer of {rows:,} rows needs {needed / 1e9:,.1f} GB, and "
            f"{room / 1e9:,.1f} GB is the most that fits here: "
            f"set replay.capacity to {room // needed_bytes(schema, 1, prioritised):,} or less"
        )
