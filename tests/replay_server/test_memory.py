import pytest

from perilune import config
from replay_server.client import Reader, Writer, connect
from replay_server.rpc import Endpoint
from replay_server.stubs import replay_pb2 as pb
from replay_server.tokens import Tokens, default_token_file
from tests.support import constant_weights, open_table, random_rows


@pytest.mark.slow
@pytest.mark.parametrize("priority_exponent", [0, 0.6])
def test_a_million_lander_rows_take_at_most_150_megabytes(standalone, priority_exponent):
    (server, port), (_, spaces) = standalone(), config.resolve(None, {})
    idle, schema = server.memory_info().rss, spaces.transition_schema()
    call = connect(Endpoint(f"127.0.0.1:{port}", Tokens.read(default_token_file(port)).run))
    open_table(call, schema, 1_000_000, priority_exponent)
    writer, reader, rows = Writer(call, "w"), Reader(call, 1), random_rows(schema, 2000)
    reader.publish(constant_weights(spaces), 0)
    for chunk in range(600):
        writer.stage(rows, 2000)
        writer.send(0)
        if chunk % 10 == 0:
            assert reader.sample(pb.SampleRequest(batches=64, batch_size=256)).batches == 64
    for first in range(200_000, 1_200_000, 100_000):  # as a checkpoint does
        call("ReadRows", pb.ReadRowsRequest(first_id=first, end_id=first + 100_000))
    assert call("GetStats", pb.TableId(id="test")).rows == 1_000_000
    assert 75e6 < server.memory_info().rss - idle <= 150e6
