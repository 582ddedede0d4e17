import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from replay_server import wire
from replay_server.rpc import Malformed
from replay_server.stubs import replay_pb2 as pb

DTYPES = st.sampled_from(["bool", "uint8", "int32", "int64", "float16", "float32", "float64"])


@given(arrays.arrays(DTYPES, arrays.array_shapes(min_dims=0, min_side=0)))
def test_an_array_arrives_bit_for_bit(array):
    message = pb.Array()
    wire.put_array(message, array.T)
    arrived = wire.get_array(pb.Array.FromString(message.SerializeToString()))
    assert (arrived.dtype, arrived.shape) == (array.dtype, array.T.shape)
    assert arrived.tobytes() == array.T.tobytes()


@given(
    DTYPES | st.sampled_from(["object", "O", ">f4", ""]),
    st.lists(st.integers(0, 3) | st.integers(0, 2**64 - 1), max_size=3),
    st.binary(max_size=9),
)
def test_any_message_is_either_the_array_it_claims_or_refused(dtype, shape, data):
    try:
        array = wire.get_array(pb.Array(dtype=dtype, shape=shape, data=data))
    except Malformed:
        return
    assert (array.dtype.name, list(array.shape), array.nbytes) == (dtype, shape, len(data))


@pytest.mark.parametrize("value", [-1.0, np.nan, np.inf])
def test_a_priority_must_be_a_size(value):
    message = pb.Priorities()
    wire.put_priorities(message, np.array([1]), np.array([value]))
    with pytest.raises(Malformed, match="finite"):
        wire.get_priorities(message)
