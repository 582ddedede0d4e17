"""One run's use of the server: a ring that is sampled, or a queue whose rows are used once."""

import time
from abc import ABC, abstractmethod

from perilune_core.arrays import Arrays
from replay_server import wire
from replay_server.limiter import Limiter
from replay_server.queue import Queue
from replay_server.rpc import Malformed
from replay_server.stubs import replay_pb2 as pb
from replay_server.table import RingTable

REMEMBERED_WRITERS = 16_384


class Tenant(ABC):
    limiter: Limiter | Queue

    def __init__(self, request: pb.CreateTableRequest, table: RingTable) -> None:
        self.id, self.schema, self.table = request.id, request.schema, table
        self.sequences, self.weights = dict(request.state.sequences), pb.Weights()
        self.open, self.seen = False, time.monotonic()
        self.lag: int | None = None
        self.max_lag = 0

    def insert(self, request: pb.InsertRequest, rows: Arrays, steps: int) -> None:
        """Does nothing for a chunk that has come before."""
        if request.sequence <= self.sequences.get(request.writer, 0):
            return
        ahead = self._store(request.writer, rows, steps)
        self.sequences.pop(request.writer, None)  # so that the order is that of last use
        self.sequences[request.writer] = request.sequence
        if len(self.sequences) > REMEMBERED_WRITERS:
            del self.sequences[next(iter(self.sequences))]
        if steps and request.version.incarnation and ahead is not None:
            self.lag = max(0, self.limiter.applied + ahead - request.version.update)
            self.max_lag = max(self.max_lag, self.lag)

    def publish(self, weights: pb.Weights) -> None:
        self.weights, self.limiter.applied = weights, weights.version.update

    @property
    @abstractmethod
    def rows(self) -> int: ...

    @abstractmethod
    def can_fill(self, request: pb.SampleRequest) -> bool:
        """Whether waiting would bring this request nothing more."""

    @abstractmethod
    def sample(self, request: pb.SampleRequest) -> tuple[int, Arrays, int]:
        """The number of batches, their rows, and the steps that they stand for."""

    @abstractmethod
    def _store(self, writer: str, rows: Arrays, steps: int) -> int | None:
        """How many updates must come before these rows are used; None if they never will be."""


class RingTenant(Tenant):
    limiter: Limiter

    def __init__(self, request: pb.CreateTableRequest, table: RingTable) -> None:
        super().__init__(request, table)
        self.limiter = Limiter(request.limits, request.state)

    @property
    def rows(self) -> int:
        return len(self.table)

    def can_fill(self, request: pb.SampleRequest) -> bool:
        batches, env_steps = self._allowance(request)
        return batches == request.batches or env_steps >= request.until_steps

    def sample(self, request: pb.SampleRequest) -> tuple[int, Arrays, int]:
        batches, env_steps = self._allowance(request)
        if request.HasField("priorities"):
            self.table.prioritise(*wire.get_priorities(request.priorities))
        if not batches:
            return 0, {}, env_steps
        rows = self.table.sample(batches, request.batch_size, request.importance_exponent)
        return batches, rows, env_steps

    def _store(self, writer: str, rows: Arrays, steps: int) -> int:
        wire.require_countable(steps)
        self.table.insert(rows)
        self.limiter.settle(writer, steps)
        return 0

    def _allowance(self, request: pb.SampleRequest) -> tuple[int, int]:
        if not (request.batches and request.batch_size and 0 <= request.importance_exponent <= 1):
            raise Malformed("ask for at least one row, with an importance exponent in [0, 1]")
        wire.require_fit(request.batches * request.batch_size, wire.row_bytes(self.table.schema))
        return self.limiter.allow(
            request.first_update, request.batches, request.until_steps, self.rows
        )


class QueueTenant(Tenant):
    """Its ring stays empty, so that a checkpoint reads it like any other and finds no rows."""

    limiter: Queue

    def __init__(self, request: pb.CreateTableRequest, table: RingTable) -> None:
        super().__init__(request, table)
        self.limiter = Queue(request.limits, request.state)

    @property
    def rows(self) -> int:
        return self.limiter.rows

    def publish(self, weights: pb.Weights) -> None:
        new, old = weights.version, self.weights.version
        self.limiter.published(new.update, by_new_learner=new.incarnation > old.incarnation)
        super().publish(weights)

    def can_fill(self, request: pb.SampleRequest) -> bool:
        return self.limiter.can_fill()

    def sample(self, request: pb.SampleRequest) -> tuple[int, Arrays, int]:
        rows, env_steps = self.limiter.take()
        if problem := wire.oversize(sum(array.nbytes for array in rows.values())):
            raise Malformed(problem)
        return (1 if rows else 0), rows, env_steps

    def _store(self, writer: str, rows: Arrays, steps: int) -> int | None:
        return self.limiter.insert(writer, rows, steps)  # whole episodes may be of any length
