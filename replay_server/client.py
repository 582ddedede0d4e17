"""The replay server as its writers and its learner see it, over gRPC or in the same process."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from perilune_core.arrays import Array, Arrays
from perilune_core.weights import Weights
from replay_server import wire
from replay_server.channel import DEADLINE_SECONDS, Channel
from replay_server.replay import Replay
from replay_server.rpc import Endpoint
from replay_server.stubs import replay_pb2 as pb

# Short, so that a role that is only waiting still reports and can be stopped.
WAIT_SECONDS = 0.4


class Connection(Protocol):
    def __call__(self, method: str, request: Any, deadline: float = ...) -> Any: ...

    def close(self) -> None: ...


@dataclass(frozen=True)
class InProcess:
    """The same calls with no transport. Nothing waits, since nobody else could act meanwhile."""

    replay: Replay

    def __call__(self, method: str, request: Any, deadline: float = DEADLINE_SECONDS) -> Any:
        return getattr(self.replay, method)(request)

    def close(self) -> None:
        pass


def connect(server: Endpoint | InProcess) -> Connection:
    if isinstance(server, InProcess):
        return server
    return Channel(pb.DESCRIPTOR.services_by_name["Replay"], server)


class Grant(NamedTuple):
    steps: int
    weights: Weights | None  # None in the warm-up
    env_steps: int


class Writer:
    """Sends chunks so that each is stored exactly once, and keeps the newest weights."""

    def __init__(self, connection: Connection, name: str) -> None:
        self._call, self._name = connection, name
        self._sequence = 0
        self._version = pb.Version()
        self._weights: Weights | None = None
        self._request: pb.InsertRequest | None = None

    @property
    def has_unsent(self) -> bool:
        return self._request is not None

    def stage(self, rows: Arrays, env_steps: int) -> None:
        assert self._request is None
        self._sequence += 1
        self._request = pb.InsertRequest(sequence=self._sequence, env_steps=env_steps)
        wire.put_arrays(self._request.rows, rows)

    def send(self, credit_wanted: int) -> Grant:
        """Send what is staged. It stays staged if this raises `Unavailable`."""
        request = self._request or pb.InsertRequest()
        request.writer, request.credit_wanted = self._name, credit_wanted
        request.wait_seconds = WAIT_SECONDS
        request.version.CopyFrom(self._version)
        reply: pb.InsertReply = self._call("Insert", request)
        self._request = None
        if reply.warming_up:
            self._version, self._weights = pb.Version(), None
        elif reply.HasField("weights"):
            self._version.CopyFrom(reply.weights.version)
            self._weights = wire.get_weights(reply.weights)
        return Grant(reply.credit, self._weights, reply.env_steps)


class Sampled(NamedTuple):
    batches: int
    rows: Arrays  # [batches * batch size, ...]
    env_steps: int


class Reader:
    """The learner's side: it publishes weights and draws batches."""

    def __init__(self, connection: Connection, incarnation: int) -> None:
        self._call, self._incarnation = connection, incarnation
        self._on_server = pb.Version()

    def publish(self, weights: Weights, update: int) -> None:
        """Does nothing if the server is known to have this version."""
        version = pb.Version(incarnation=self._incarnation, update=update)
        if version != self._on_server:
            self._call("Publish", wire.weights_message(weights, version))
            self._on_server = version

    def sample(
        self, request: pb.SampleRequest, priorities: tuple[Array, Array] | None = None
    ) -> Sampled:
        request.incarnation, request.wait_seconds = self._incarnation, WAIT_SECONDS
        if priorities:
            wire.put_priorities(request.priorities, *priorities)
        reply: pb.SampleReply = self._call("Sample", request)
        self._on_server.CopyFrom(reply.version)  # a restarted server has none
        return Sampled(reply.batches, wire.get_arrays(reply.rows), reply.env_steps)

    def take_round(self, weights: Weights, update: int) -> tuple[Arrays, int]:
        """Publish, and wait a little for a queue's next rows and the steps that they stand for."""
        request = pb.SampleRequest()
        version = pb.Version(incarnation=self._incarnation, update=update)
        if version != self._on_server:
            request.weights.version.CopyFrom(version)
            request.weights.head = weights.head
            wire.put_arrays(request.weights.arrays, weights.arrays)
        _, rows, env_steps = self.sample(request)
        return rows, env_steps
