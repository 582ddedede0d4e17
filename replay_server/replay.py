"""What the replay service does with each message. Nothing here waits or knows the transport."""

import copy
import json
import math
import time

import numpy as np
from grpc import StatusCode

from perilune_core import seeds
from perilune_core.errors import BadInput
from replay_server import wire
from replay_server.memory import require_room
from replay_server.rpc import Malformed, Refused
from replay_server.samplers import Prioritised
from replay_server.stubs import replay_pb2 as pb
from replay_server.table import RingTable, check_rows, unpacked
from replay_server.tenants import QueueTenant, RingTenant, Tenant

# A run asks for statistics several times a second. After this long without, its table is free.
ABANDONED_SECONDS = 15.0


class Replay:
    """Each method is a call of protos/replay.proto. It checks all before it changes anything."""

    def __init__(self, max_capacity: int | None = None) -> None:
        self._max_capacity = max_capacity
        self._tenant: Tenant | None = None

    def GetSchema(self, request: pb.Nothing) -> pb.Schema:
        return self._open().schema

    def GetWeights(self, request: pb.Nothing) -> pb.Weights:
        return self._open().weights

    def Insert(self, request: pb.InsertRequest) -> pb.InsertReply:
        run, rows = self._open(), wire.get_arrays(request.rows)
        count = check_rows(run.table.schema, rows)
        steps = request.env_steps if request.HasField("env_steps") else count
        if not 0 < len(request.writer) <= wire.MAX_WRITER_NAME:
            raise Malformed(f"writer must have 1 to {wire.MAX_WRITER_NAME} characters")
        wire.require_countable(request.credit_wanted)
        if (count or steps) and not request.sequence:
            raise Malformed("sequence counts from 1")
        run.insert(request, rows, steps)
        return self.grant(request)

    def grant(self, request: pb.InsertRequest) -> pb.InsertReply:
        run = self._open()
        has_weights = run.weights.version.incarnation > 0
        credit = run.limiter.grant(
            request.writer, request.credit_wanted, has_weights, len(run.table)
        )
        reply = pb.InsertReply(env_steps=run.limiter.steps)
        if credit:
            reply.credit, reply.warming_up = credit.steps, credit.update is None
            if not reply.warming_up and request.version != run.weights.version:
                reply.weights.CopyFrom(run.weights)
        return reply

    def has_all_steps(self) -> bool:
        limiter = self._open().limiter
        return limiter.steps >= limiter.limits.total_steps

    def Sample(self, request: pb.SampleRequest) -> pb.SampleReply:
        self.publish_carried(request)
        run = self._open()
        batches, rows, env_steps = run.sample(request)
        reply = pb.SampleReply(batches=batches, env_steps=env_steps, version=run.weights.version)
        wire.put_arrays(reply.rows, rows)
        return reply

    def can_fill(self, request: pb.SampleRequest) -> bool:
        self._require_current(request.incarnation)
        return self._open().can_fill(request)

    def Publish(self, request: pb.Weights) -> pb.Nothing:
        run, new = self._open(), request.version
        self._require_current(new.incarnation)
        if any(np.isnan(array).any() for array in wire.get_arrays(request.arrays).values()):
            raise Malformed("the weights hold a NaN")
        old = run.weights.version
        if (new.incarnation, new.update) > (old.incarnation, old.update):
            run.publish(request)
        return pb.Nothing()

    def CreateTable(self, request: pb.CreateTableRequest) -> pb.Stats:
        other = self._tenant
        if other and other.id != request.id and time.monotonic() - other.seen < ABANDONED_SECONDS:
            raise Refused(StatusCode.ALREADY_EXISTS, "another run is using this server")
        schema, state, limits = wire.get_schema(request.schema), request.state, request.limits
        capacity = min(request.capacity, self._max_capacity or request.capacity)
        exponent = request.priority_exponent
        if not (wire.row_bytes(schema) and capacity and limits.max_policy_lag):
            raise Malformed("a table needs columns, a capacity and a policy lag above 0")
        if any(c.new_planes and (c.dtype, len(c.shape)) != ("uint8", 3) for c in schema.values()):
            raise Malformed("an image column is uint8 [planes, height, width]")
        if not (0 <= exponent <= 1 and 0 <= limits.updates_per_step < math.inf):
            raise Malformed("the priority exponent or the ratio is out of range")
        if limits.warmup_steps > capacity:
            raise Malformed(f"the warm-up is above this server's capacity of {capacity:,}")
        rng = seeds.generator(request.seed, seeds.Stream.SAMPLER)
        try:
            require_room(schema, capacity, exponent > 0, limits.total_steps)
            if state.random_state:
                rng.bit_generator.state = json.loads(state.random_state)
            priorities = (
                Prioritised(capacity, exponent, state.max_priority or 1) if exponent else None
            )
            table = RingTable(schema, capacity, rng, priorities, state.first_id)
        except BadInput as error:
            raise Refused(StatusCode.RESOURCE_EXHAUSTED, str(error)) from error
        except (ValueError, TypeError, KeyError) as error:
            raise Malformed(f"cannot make this table: {error}") from error
        self._tenant = (QueueTenant if limits.queue else RingTenant)(request, table)
        return self.GetStats(pb.TableId(id=request.id))

    def LoadRows(self, request: pb.Rows) -> pb.Nothing:
        if self._tenant is None or self._tenant.open:
            raise Refused(StatusCode.FAILED_PRECONDITION, "rows load only before a table opens")
        self._tenant.seen, table = time.monotonic(), self._tenant.table
        if request.HasField("priorities"):
            table.prioritise(*wire.get_priorities(request.priorities))
        else:
            rows = unpacked(wire.get_arrays(request.rows))
            if check_rows(table.schema, rows) and request.first_id != table.end_id:
                raise Malformed(f"the next row to load is {table.end_id}")
            table.insert(rows)
        return pb.Nothing()

    def OpenTable(self, request: pb.TableId) -> pb.Nothing:
        self._named(request).open = True
        return pb.Nothing()

    def DropTable(self, request: pb.TableId) -> pb.Nothing:
        self._named(request)
        self._tenant = None
        return pb.Nothing()

    def GetStats(self, request: pb.TableId) -> pb.Stats:
        run = self._tenant
        if run is None or run.id != request.id:
            return pb.Stats()
        run.seen = time.monotonic()
        return pb.Stats(
            open=run.open,
            capacity=run.table.capacity,
            rows=run.rows,
            end_id=run.table.end_id,
            env_steps=run.limiter.steps,
            updates=run.limiter.applied,
            policy_lag=run.lag,
            max_policy_lag=run.max_lag,
        )

    def GetState(self, request: pb.TableId) -> pb.TableState:
        run = self._named(request)
        return pb.TableState(
            first_id=run.table.first_id,
            end_id=run.table.end_id,
            env_steps=run.limiter.steps,
            updates=run.limiter.applied,
            anchor_steps=run.limiter.anchor_steps,
            anchor_updates=run.limiter.anchor_updates,
            max_priority=run.table.priorities.max_priority if run.table.priorities else 0,
            random_state=json.dumps(run.table.rng.bit_generator.state),
            sequences=run.sequences,
        )

    def ReadRows(self, request: pb.ReadRowsRequest) -> pb.Rows:
        table = self._open().table
        end = min(request.end_id, table.end_id)
        first = min(max(request.first_id, table.first_id), end)
        wire.require_fit(
            end - first, 16 if request.priorities_instead else wire.row_bytes(table.schema)
        )
        reply, ids = pb.Rows(first_id=first), np.arange(first, end)
        if not request.priorities_instead:
            wire.put_arrays(reply.rows, table.read_packed(ids))
        elif table.priorities:
            priorities = table.priorities.priorities(ids % table.capacity)
            wire.put_priorities(reply.priorities, ids, priorities)
        return reply

    def publish_carried(self, request: pb.SampleRequest) -> None:
        """Takes the weights out of the request, if it has any."""
        self._require_current(request.incarnation)
        if request.HasField("weights"):
            self.Publish(copy.copy(request.weights))
            request.ClearField("weights")

    def _require_current(self, incarnation: int) -> None:
        if incarnation < max(1, self._open().weights.version.incarnation):
            raise Refused(StatusCode.FAILED_PRECONDITION, "a newer learner has taken over")

    def _open(self) -> Tenant:
        if self._tenant is None or not self._tenant.open:
            raise Refused(StatusCode.UNAVAILABLE, "no run has opened a table here yet")
        return self._tenant

    def _named(self, table: pb.TableId) -> Tenant:
        if self._tenant is None or self._tenant.id != table.id:
            raise Refused(StatusCode.UNAVAILABLE, "this server does not hold that table")
        return self._tenant
