import contextlib
import gc
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import psutil
import pytest
from google.protobuf.message_factory import GetMessageClass
from grpc import StatusCode
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

from perilune_core.weights import Weights
from replay_server import wire
from replay_server.client import Reader, Writer, connect
from replay_server.rpc import MAX_MESSAGE_BYTES, Endpoint, Refused, Tls, Unavailable
from replay_server.service import SERVICE, WRITER_CALLS, ReplayServer
from replay_server.stubs import replay_pb2 as pb
from replay_server.tokens import Tokens
from tests.support import numbered_rows, open_table, self_signed, stored_rows, wait_for

TOKENS = Tokens()
AUTHORIZED = [("authorization", f"Bearer {TOKENS.run}")]
TABLE = pb.TableId(id="test")


@pytest.fixture
def port():
    with contextlib.closing(ReplayServer("127.0.0.1", 0, TOKENS)) as server:
        yield server.port


def client(port, token=TOKENS.run, certificate=None):
    return connect(Endpoint(f"127.0.0.1:{port}", token, certificate))


def raw_channel(port):
    return grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)])


def insert_request(rows, **fields):
    request = pb.InsertRequest(**{"writer": "w", "sequence": 1} | fields)
    wire.put_arrays(request.rows, rows)
    return request


def refusal(call, method, request):
    with pytest.raises(Refused) as refused:
        call(method, request)
    return refused.value.code


def weights(value, size=1):
    return Weights("tanh", {"w": np.full(size, value, np.float32)})


def test_health_and_reflection_answer(port):
    channel = raw_channel(port)
    for name in ("", "perilune.Replay"):
        reply = health_pb2_grpc.HealthStub(channel).Check(
            health_pb2.HealthCheckRequest(service=name)
        )
        assert reply.status == reply.SERVING
    reflected = ProtoReflectionDescriptorDatabase(channel).FindFileContainingSymbol(
        "perilune.Replay"
    )
    assert "Insert" in [method.name for method in reflected.service[0].method]


def test_every_call_needs_a_token_and_the_writers_opens_three(port):
    open_table(client(port))
    stranger, writer = client(port, "wrong"), client(port, TOKENS.writer)
    for method in SERVICE.methods:
        request = GetMessageClass(method.input_type)()
        name = method.name.removeprefix("Stream")
        assert refusal(stranger, name, request) == StatusCode.UNAUTHENTICATED
        with pytest.raises(grpc.RpcError, match="UNAUTHENTICATED"):
            raw_channel(port).unary_unary(f"/perilune.Replay/{method.name}")(b"")
        if name not in WRITER_CALLS:
            assert refusal(writer, name, request) == StatusCode.PERMISSION_DENIED
    assert set(writer("GetSchema", pb.Nothing()).columns) == {"value", "vector"}
    assert writer("GetWeights", pb.Nothing()).version.incarnation == 0
    assert writer("Insert", insert_request(numbered_rows(0, 3))).env_steps == 3


GOOD = numbered_rows(0, 2)


@pytest.mark.parametrize(
    ("method", "request_"),
    [
        ("Insert", insert_request({"value": GOOD["value"]})),
        ("Insert", insert_request(GOOD | {"extra": GOOD["value"]})),
        ("Insert", insert_request(GOOD | {"vector": np.zeros((2, 3), np.float32)})),
        ("Insert", insert_request(GOOD | {"vector": np.zeros((3, 2), np.float32)})),
        ("Insert", insert_request(GOOD | {"vector": np.zeros((2, 2))})),
        ("Insert", insert_request(GOOD | {"value": np.array(1)})),
        ("Insert", insert_request(GOOD | {"vector": np.full((2, 2), np.nan, np.float32)})),
        ("Insert", insert_request(numbered_rows(0, wire.MAX_ROWS_PER_CALL + 1))),
        ("Insert", insert_request(GOOD, writer="")),
        ("Insert", insert_request(GOOD, sequence=0)),
        ("Insert", insert_request(GOOD, env_steps=2**63)),
        ("Insert", insert_request(GOOD, wait_seconds=float("nan"))),
        ("Sample", pb.SampleRequest(incarnation=1, batches=2**40, batch_size=2**40)),
        ("Sample", pb.SampleRequest(incarnation=1)),
        ("Publish", wire.weights_message(weights(np.nan), pb.Version(incarnation=1))),
        ("CreateTable", pb.CreateTableRequest(id="test")),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_message_is_refused_and_changes_nothing(port, method, request_):
    call = open_table(client(port))
    before = call("GetState", TABLE), call("GetWeights", pb.Nothing())
    assert refusal(call, method, request_) == StatusCode.INVALID_ARGUMENT
    assert (call("GetState", TABLE), call("GetWeights", pb.Nothing())) == before


@pytest.mark.parametrize(
    ("size", "code"), [(9, "INVALID_ARGUMENT"), (MAX_MESSAGE_BYTES + 1, "RESOURCE_EXHAUSTED")]
)
@pytest.mark.parametrize("method", ["Insert", "StreamInsert"])
def test_garbage_and_oversized_messages_get_a_status(port, method, size, code):
    call = open_table(client(port))
    with pytest.raises(grpc.RpcError, match=code):
        raw_channel(port).unary_unary(f"/perilune.Replay/{method}")(
            b"\xff" * size, metadata=AUTHORIZED
        )
    assert call("GetStats", TABLE).open


def test_twenty_megabytes_of_weights_reach_a_worker_that_joins_late(port):
    call = open_table(client(port))
    Reader(call, 1).publish(weights(3, size=5_000_000), update=0)
    assert (Writer(call, "late").send(1).weights.arrays["w"] == 3).sum() == 5_000_000


def test_a_restarted_learner_wins_though_it_counts_back_and_the_old_one_is_refused(port):
    call = open_table(client(port))
    old, writer = Reader(call, 1), Writer(call, "w")
    old.publish(weights(1), update=500)
    assert writer.send(1).weights.arrays["w"] == 1
    Reader(call, 2).publish(weights(2), update=100)
    with pytest.raises(Refused, match="newer learner"):
        old.publish(weights(3), update=600)
    assert writer.send(1).weights.arrays["w"] == 2


def test_sampling_and_health_answer_while_many_writers_wait(port, monkeypatch):
    monkeypatch.setattr(wire, "MAX_WAITING_CALLS", 200)
    call, channel = open_table(client(port), updates_per_step=1), raw_channel(port)
    Reader(call, 1).publish(weights(1), update=0)
    call("Insert", insert_request(numbered_rows(0, 100)))
    insert = channel.unary_unary("/perilune.Replay/Insert")
    requests = [
        insert_request(GOOD, writer=str(i), credit_wanted=1, wait_seconds=30) for i in range(200)
    ]
    waiting = [insert.future(r.SerializeToString(), metadata=AUTHORIZED) for r in requests]
    wait_for(lambda: call("GetStats", TABLE).rows == 500)
    assert (
        refusal(call, "Insert", insert_request(GOOD, wait_seconds=1))
        == StatusCode.RESOURCE_EXHAUSTED
    )

    sampled = Reader(call, 1).sample(pb.SampleRequest(batches=4, batch_size=8, until_steps=999))
    assert len(sampled.rows["value"]) == 32
    assert health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest()).status == 1
    assert not any(future.done() for future in waiting)
    Reader(call, 1).publish(weights(2), update=1000)
    assert all(pb.InsertReply.FromString(future.result(20)).credit for future in waiting)


def test_a_second_server_cannot_share_the_port(port):
    with pytest.raises(RuntimeError, match="Failed to bind"):
        ReplayServer("127.0.0.1", port, TOKENS)


def test_a_second_run_cannot_take_a_table_in_use(port):
    call = open_table(client(port))
    assert (
        refusal(call, "CreateTable", pb.CreateTableRequest(id="other")) == StatusCode.ALREADY_EXISTS
    )


def test_tls_serves_those_who_trust_its_certificate(tmp_path):
    tls = Tls.read(*self_signed(tmp_path))
    with contextlib.closing(ReplayServer("127.0.0.1", 0, TOKENS, tls)) as server:
        assert open_table(client(server.port, certificate=tls.certificate))("GetStats", TABLE).open
        with pytest.raises(Unavailable):
            client(server.port)("GetStats", TABLE)


class CuttingRelay:
    """Passes bytes both ways, but cuts each connection after a few reads in one direction."""

    def __init__(self, port):
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, args=[port], daemon=True).start()

    def _accept(self, port):
        with contextlib.suppress(OSError):
            for number in range(500):
                ends = self._listener.accept()[0], socket.create_connection(("127.0.0.1", port))
                for way, reads in zip(
                    (ends, ends[::-1]),
                    (999, 5 + number % 4)[:: 1 if number % 3 else -1],
                    strict=True,
                ):
                    threading.Thread(target=self._pass, args=[*way, reads], daemon=True).start()

    def _pass(self, source, sink, reads):
        with contextlib.suppress(OSError), source:
            for _ in range(reads):
                sink.sendall(source.recv(65536))
            source.recv(65536)
            sink.shutdown(socket.SHUT_RDWR)

    def close(self):
        self._listener.close()


def test_through_cut_connections_every_row_is_stored_exactly_once(port):
    call, cuts = open_table(client(port)), 0
    with contextlib.closing(CuttingRelay(port)) as relay:
        writer = Writer(client(relay.port), "w")
        for chunk in range(40):
            writer.stage(numbered_rows(5 * chunk, 5), env_steps=5)
            while writer.has_unsent and cuts < 400:
                try:
                    writer.send(0)
                except Unavailable:
                    cuts += 1
    stats = call("GetStats", TABLE)
    assert cuts
    assert stats.timings["Insert"].calls > 40  # some were cut after the server had stored them
    assert (stored_rows(call)["value"].tolist(), stats.env_steps) == (list(range(200)), 200)


def test_a_call_that_times_out_can_be_made_again(port):
    call = open_table(client(port))
    request = insert_request(GOOD, credit_wanted=1, wait_seconds=1)  # no weights, so it waits
    with pytest.raises(Unavailable):
        call("Insert", request, deadline=0.3)
    assert call("Insert", request).env_steps == len(stored_rows(call)["value"]) == 2


def test_a_late_call_on_a_stream_gets_its_whole_deadline(port):
    call = open_table(client(port))
    request = insert_request(GOOD, credit_wanted=1, wait_seconds=0.3)
    assert [call("Insert", request, deadline=1).env_steps for _ in range(5)] == [2] * 5


def test_refused_and_closed_streams_leave_no_thread(port):
    call = open_table(client(port))
    before = set(threading.enumerate())
    for sequence in range(1, 10):
        assert refusal(call, "Insert", insert_request(GOOD, writer=""))
        assert call("Insert", insert_request(GOOD, sequence=sequence)).env_steps == 2 * sequence
    call.close()
    wait_for(lambda: set(threading.enumerate()) <= before)


def test_a_server_closes_quietly_under_idle_and_waiting_streams(caplog):
    server = ReplayServer("127.0.0.1", 0, TOKENS)
    call = open_table(client(server.port))
    idle = [client(server.port) for _ in range(8)]
    for each in idle:
        each("Insert", pb.InsertRequest(writer="idle"))
    with ThreadPoolExecutor(1) as pool:
        request = insert_request(GOOD, credit_wanted=1, wait_seconds=30)
        waiting = pool.submit(call, "Insert", request)
        wait_for(lambda: call("GetStats", TABLE).rows)
        server.close()
        assert isinstance(waiting.exception(), Unavailable)
    del server
    gc.collect()
    assert not caplog.text


def test_256_writers_on_connections_of_their_own_are_all_served(port):
    call = open_table(client(port), capacity=10_000)
    writers = [Writer(client(port), f"writer-{index}") for index in range(256)]

    def write(index):
        for turn in range(3):
            writers[index].stage(numbered_rows(30 * index + 10 * turn, 10), 10)
            writers[index].send(0)

    with ThreadPoolExecutor(256) as pool:
        list(pool.map(write, range(256)))
    accepted = [c for c in psutil.Process().net_connections() if c.laddr.port == port and c.raddr]
    assert len(accepted) > 256
    assert sorted(stored_rows(call)["value"]) == list(range(256 * 30))
