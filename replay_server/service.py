"""The replay service over gRPC: who may call what, and the waiting."""

import asyncio
import contextlib
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from grpc import StatusCode

from replay_server import wire
from replay_server.replay import Replay
from replay_server.rpc import Malformed, Refused, Tls
from replay_server.server import Handler, Server
from replay_server.stubs import replay_pb2 as pb
from replay_server.tokens import Tokens

SERVICE = pb.DESCRIPTOR.services_by_name["Replay"]
WRITER_CALLS = {"GetSchema", "GetWeights", "Insert"}


class ReplayServer:
    """Serves from construction until `close`. As a role it has nothing to do but be alive."""

    def __init__(
        self,
        host: str,
        port: int,
        tokens: Tokens,
        tls: Tls | None = None,
        max_capacity: int | None = None,
    ) -> None:
        self._replay = Replay(max_capacity)
        self._timings: dict[str, pb.Stats.Timing] = defaultdict(pb.Stats.Timing)
        self._for_credit, self._for_rows = _Waiters(), _Waiters()
        special: dict[str, Handler] = {
            "Insert": self._insert,
            "Sample": self._sample,
            "Publish": self._publish,
            "GetStats": self._stats,
        }
        methods = {
            name: (
                special.get(name) or self._at_once(name),
                [tokens.run, tokens.writer] if name in WRITER_CALLS else [tokens.run],
            )
            for name, method in SERVICE.methods_by_name.items()
            if not method.client_streaming
        }
        self._server = Server(SERVICE, methods, host, port, tls)
        self.port = self._server.port

    def step(self) -> bool:
        return False

    def report(self) -> None:
        pass

    def close(self) -> None:
        self._server.close()

    async def _insert(self, request: pb.InsertRequest) -> pb.InsertReply:
        deadline = self._for_credit.admit(request.wait_seconds)
        reply: pb.InsertReply = self._timed("Insert", request)
        self._for_rows.wake()
        if not request.credit_wanted:  # a share has come free
            self._for_credit.wake()
        if request.rows and self._replay.has_all_steps():  # the run may be gone before a wait ends
            return reply
        request.ClearField("rows")  # they are stored, and the wait may be long
        while request.credit_wanted and not reply.credit and await self._for_credit.wait(deadline):
            reply = self._replay.grant(request)
        return reply

    async def _sample(self, request: pb.SampleRequest) -> Any:
        deadline = self._for_rows.admit(request.wait_seconds)
        if request.HasField("weights"):
            self._replay.publish_carried(request)
            self._for_credit.wake()
        while not self._replay.can_fill(request) and await self._for_rows.wait(deadline):
            pass
        return self._timed("Sample", request)

    async def _publish(self, request: pb.Weights) -> Any:
        reply = self._timed("Publish", request)
        self._for_credit.wake()
        return reply

    async def _stats(self, request: pb.TableId) -> pb.Stats:
        stats = self._replay.GetStats(request)
        stats.MergeFrom(pb.Stats(timings=self._timings))
        return stats

    def _at_once(self, method: str) -> Handler:
        async def handle(request: Any) -> Any:
            return self._timed(method, request)

        return handle

    def _timed(self, method: str, request: Any) -> Any:
        began = time.perf_counter()
        handle: Callable[[Any], Any] = getattr(self._replay, method)
        reply = handle(request)
        self._timings[method].calls += 1
        self._timings[method].seconds += time.perf_counter() - began
        return reply


class _Waiters:
    """Calls that wait for one kind of change, woken in the order in which they came."""

    def __init__(self) -> None:
        self._change, self._count = asyncio.Event(), 0

    def admit(self, seconds: float) -> float:
        """The time at which a call that may wait this long must answer."""
        if not 0 <= seconds <= wire.MAX_WAIT_SECONDS:
            raise Malformed(f"wait_seconds must be from 0 to {wire.MAX_WAIT_SECONDS:g}")
        if seconds and self._count >= wire.MAX_WAITING_CALLS:
            raise Refused(StatusCode.RESOURCE_EXHAUSTED, "too many calls are waiting already")
        return time.monotonic() + seconds

    async def wait(self, deadline: float) -> bool:
        """False if the time is already up."""
        if time.monotonic() >= deadline:
            return False
        self._count += 1
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(deadline - time.monotonic()):
                    await self._change.wait()
        finally:
            self._count -= 1
        return True

    def wake(self) -> None:
        self._change.set()
        self._change.clear()
