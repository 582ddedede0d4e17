"""The supervisor's side of the replay server: it sets the table up, watches it and saves it."""

import contextlib
import math
import uuid
from collections.abc import Callable, Iterable

import safetensors.numpy
from google.protobuf import json_format

from perilune.checkpoints import Checkpoints, Damaged, Part, RowsPart, SavedTable
from perilune_core.arrays import Arrays, row_count
from perilune_core.settings import RunSettings
from perilune_core.spaces import Spaces
from replay_server import wire
from replay_server.client import Connection, InProcess
from replay_server.rpc import Unavailable
from replay_server.stubs import replay_pb2 as pb

POLL_DEADLINE_SECONDS = 2.0


class TableKeeper:
    def __init__(
        self, connection: Connection, settings: RunSettings, spaces: Spaces, credit_seconds: float
    ) -> None:
        self._call, self._id = connection, pb.TableId(id=uuid.uuid4().hex)
        schema, rounds = settings.algorithm.columns(spaces), settings.algorithm.rounds()
        self._dead: list[str] = []
        self._rows_per_part = wire.rows_per_part(schema)
        replay = settings.replay
        self._request = pb.CreateTableRequest(
            id=self._id.id,
            schema=wire.schema_message(schema),
            capacity=1 if rounds else replay.capacity,
            priority_exponent=replay.priority_exponent,
            seed=settings.seed,
            limits=pb.Limits(
                total_steps=settings.steps,
                warmup_steps=replay.warmup_steps,
                updates_per_step=replay.updates_per_step or 0,
                max_policy_lag=replay.max_policy_lag,
                credit_seconds=credit_seconds,
            ),
        )
        if rounds:
            limits = self._request.limits
            limits.queue, limits.round_size, limits.max_round_lag = True, rounds.size, rounds.lag
            limits.work_is_steps, limits.paced = (
                not rounds.episodes,
                not isinstance(connection, InProcess),
            )
            if rounds.episodes:  # were a late share handed out again, short episodes would win
                limits.credit_seconds = math.inf
        self._request.schema.gamma = settings.algorithm.gamma
        self._request.schema.reward_clip = settings.algorithm.reward_clip or 0

    def stats(self) -> pb.Stats:
        stats: pb.Stats = self._call("GetStats", self._id, POLL_DEADLINE_SECONDS)
        if stats.open:
            self.release()
        return stats

    def create(self, state: pb.TableState) -> pb.Stats:
        self._request.state.CopyFrom(state)
        stats: pb.Stats = self._call("CreateTable", self._request)
        return stats

    def restore(
        self,
        checkpoints: Checkpoints,
        counters: pb.TableState,
        say: Callable[[str], None],
        prefill: Iterable[Arrays] = (),
    ) -> pb.Stats:
        """Open a table with the newest checkpoint's rows, and with the limiter at `counters`.

        Before the first checkpoint, the rows are those of `prefill`.
        """
        saved = checkpoints.newest.table if checkpoints.newest else None
        saved = saved or SavedTable(state={}, rows=[], priorities=[])
        try:
            self._load(checkpoints, saved, counters, prefill)
        except Damaged:
            saved.rows = checkpoints.sound_rows(saved.rows, say)
            self._load(checkpoints, saved, counters, prefill)
        self.open()
        return self.stats()

    def _load(
        self,
        checkpoints: Checkpoints,
        saved: SavedTable,
        counters: pb.TableState,
        prefill: Iterable[Arrays],
    ) -> None:
        state = table_state(saved)
        state.first_id = saved.rows[0].first_id if saved.rows else state.end_id
        state.env_steps = max(state.env_steps, counters.env_steps)  # it may follow the last poll
        state.updates = counters.updates
        state.anchor_steps, state.anchor_updates = counters.anchor_steps, counters.anchor_updates
        self.create(state)
        for part in saved.rows:
            rows = pb.Rows(first_id=part.first_id)
            wire.put_arrays(rows.rows, checkpoints.arrays(part))
            self._call("LoadRows", rows)
        end_id = 0
        for arrays in () if checkpoints.newest else prefill:
            rows = pb.Rows(first_id=end_id)
            wire.put_arrays(rows.rows, arrays)
            self._call("LoadRows", rows)
            end_id += row_count(arrays)
        for priorities in map(checkpoints.arrays, saved.priorities):
            rows = pb.Rows()
            wire.put_priorities(rows.priorities, priorities["ids"], priorities["values"])
            self._call("LoadRows", rows)

    def open(self) -> None:
        self._call("OpenTable", self._id)

    def save(self, checkpoints: Checkpoints) -> SavedTable:
        """Store the rows that the newest checkpoint lacks, while training goes on.

        Parts end at multiples of one size, and only a last, short part is ever written again.
        So their number stays bounded however slowly rows arrive.
        """
        state: pb.TableState = self._call("GetState", self._id)
        size = self._rows_per_part
        parts = [
            part
            for part in (checkpoints.newest.table.rows if checkpoints.newest else [])
            if part.end_id > state.first_id and part.end_id % size == 0
        ]
        first = parts[-1].end_id if parts else state.first_id
        while first < state.end_id:
            end = min(state.end_id, (first // size + 1) * size)
            reply = self._call("ReadRows", pb.ReadRowsRequest(first_id=first, end_id=end))
            if reply.first_id != first:  # the ring overtook us, so all earlier rows are gone too
                parts = []
            if reply.first_id < end:
                rows = wire.get_arrays(reply.rows)
                part = checkpoints.put(f"rows-{reply.first_id}", safetensors.numpy.save(rows))
                parts.append(RowsPart(**vars(part), first_id=reply.first_id, end_id=end))
            first = end
        return SavedTable(
            state=json_format.MessageToDict(state, preserving_proto_field_name=True),
            rows=parts,
            priorities=self._save_priorities(checkpoints, state),
        )

    def release(self, *writers: str) -> None:
        """End dead writers' credit, which may never lapse. Each poll tries the rest again."""
        self._dead += writers
        with contextlib.suppress(Unavailable):
            while self._dead:
                self._call("Insert", pb.InsertRequest(writer=self._dead[-1]), POLL_DEADLINE_SECONDS)
                self._dead.pop()

    def drop(self) -> None:
        with contextlib.suppress(Unavailable):
            self._call("DropTable", self._id, POLL_DEADLINE_SECONDS)

    def _save_priorities(self, checkpoints: Checkpoints, state: pb.TableState) -> list[Part]:
        if not self._request.priority_exponent:
            return []
        parts, size = [], wire.CALL_BYTES // 16
        for first in range(state.first_id, state.end_id, size):
            request = pb.ReadRowsRequest(
                first_id=first, end_id=min(first + size, state.end_id), priorities_instead=True
            )
            ids, values = wire.get_priorities(self._call("ReadRows", request).priorities)
            data = safetensors.numpy.save({"ids": ids, "values": values})
            parts.append(checkpoints.put(f"priorities-{first}", data))
        return parts


def table_state(saved: SavedTable) -> pb.TableState:
    return json_format.ParseDict(saved.state, pb.TableState())
