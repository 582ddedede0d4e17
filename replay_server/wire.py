"""Arrays on the wire, and the limits on a call."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from perilune_core.arrays import Array, Arrays, Column, Schema
from perilune_core.weights import Weights
from replay_server.rpc import MAX_MESSAGE_BYTES, Malformed
from replay_server.stubs import replay_pb2 as pb

MAX_REPLY_BYTES = MAX_MESSAGE_BYTES * 7 // 8  # leaves room for ids and importance weights
MAX_ROWS_PER_CALL = 2**20
MAX_WAITING_CALLS = 2048
MAX_WAIT_SECONDS = 30.0
MAX_WRITER_NAME = 128
# What the product's own calls aim at: large enough to be few, small enough to stall nobody.
CALL_BYTES = 8 * 2**20

_DTYPES = {
    name: np.dtype(name).newbyteorder("<")
    for name in (
        *("bool", "float16", "float32", "float64"),
        *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
    )
}
_NAMES = {dtype: name for name, dtype in _DTYPES.items()}


def put_array(message: pb.Array, array: Array) -> None:
    message.dtype, message.data = _NAMES[array.dtype], array.tobytes()
    message.shape.extend(array.shape)


def put_arrays(field: Mapping[str, pb.Array], arrays: Arrays) -> None:
    for name, array in arrays.items():
        put_array(field[name], array)


def get_array(message: pb.Array) -> Array:
    """A read-only view of the message's bytes."""
    dtype, shape, data = _dtype(message.dtype), tuple(message.shape), message.data
    try:
        return np.frombuffer(data, dtype).reshape(shape)
    except (ValueError, OverflowError) as error:
        raise Malformed(
            f"{len(data)} bytes are not a {message.dtype} array of shape {list(shape[:8])}"
        ) from error


def get_arrays(field: Mapping[str, pb.Array]) -> Arrays:
    return {name: get_array(field[name]) for name in sorted(field)}


def put_priorities(message: pb.Priorities, ids: Array, values: Array) -> None:
    put_array(message.ids, np.asarray(ids, np.int64))
    put_array(message.values, np.asarray(values, np.float64))


def get_priorities(message: pb.Priorities) -> tuple[Array, Array]:
    ids, values = get_array(message.ids), get_array(message.values)
    if ids.dtype != np.int64 or ids.ndim != 1 or ids.shape != values.shape:
        raise Malformed("priorities need one value for each int64 id")
    if not ((values >= 0) & (values < 1e38)).all():
        raise Malformed("priorities must be finite and not negative")
    return ids, values


def weights_message(weights: Weights, version: pb.Version) -> pb.Weights:
    message = pb.Weights(version=version, head=weights.head)
    put_arrays(message.arrays, weights.arrays)
    return message


def get_weights(message: pb.Weights) -> Weights:
    return Weights(message.head, get_arrays(message.arrays))


def schema_message(schema: Schema) -> pb.Schema:
    columns = {name: pb.Schema.Column(**vars(c)) for name, c in schema.items()}
    return pb.Schema(columns=columns)


def get_schema(message: pb.Schema) -> Schema:
    return {
        name: Column(c.dtype, tuple(c.shape), c.choices, c.bound, c.new_planes)
        for name, c in sorted(message.columns.items())
    }


def row_bytes(schema: Schema) -> int:
    return sum(_dtype(c.dtype).itemsize * math.prod(c.shape) for c in schema.values())


def rows_per_call(schema: Schema) -> int:
    return min(max(1, CALL_BYTES // row_bytes(schema)), MAX_ROWS_PER_CALL)


def require_countable(steps: int) -> None:
    if steps > MAX_ROWS_PER_CALL:
        raise Malformed(f"a call may count {MAX_ROWS_PER_CALL:,} steps at most")


def require_fit(rows: int, bytes_each: int) -> None:
    if rows > MAX_ROWS_PER_CALL or rows * bytes_each > MAX_REPLY_BYTES:
        raise Malformed(f"{rows:,} rows do not fit in one reply")


def oversize(round_bytes: int) -> str | None:
    """A round travels in one call."""
    if round_bytes <= MAX_REPLY_BYTES:
        return None
    return (
        f"a round of {round_bytes / 1e6:,.0f} MB is over the limit of {MAX_REPLY_BYTES / 1e6:.0f} "
        "MB: lower algorithm.round_steps, round_episodes, round_groups or group_size"
    )


def rows_per_part(schema: Schema) -> int:
    """For a checkpoint, whose rows share their images' planes and so are several times smaller."""
    images = any(column.new_planes for column in schema.values())
    return rows_per_call(schema) * (8 if images else 1)


def _dtype(name: str) -> np.dtype[Any]:
    if name not in _DTYPES:
        raise Malformed(f"dtype {name[:20]!r} is not one of {', '.join(_DTYPES)}")
    return _DTYPES[name]
