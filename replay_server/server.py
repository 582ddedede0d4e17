"""The server's end of gRPC: tokens, optional TLS, health and reflection."""

import asyncio
import hmac
import threading
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import grpc
from google.protobuf.descriptor import MethodDescriptor, ServiceDescriptor
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass

from replay_server.rpc import SIZE_OPTIONS, STREAM, Refused, Tls, join_address

Handler = Callable[[Any], Awaitable[Any]]


class Server:
    """Serves on one event loop in its own thread, so a waiting call holds no thread.

    `methods` gives each call's handler and the tokens that open it. Health and reflection tell
    nothing of a run, and probes cannot send a token, so they need none.
    """

    def __init__(
        self,
        service: ServiceDescriptor,
        methods: Mapping[str, tuple[Handler, list[str]]],
        host: str,
        port: int,
        tls: Tls | None = None,
    ) -> None:
        self._service, self._methods = service, methods
        self._tokens = {token for _, tokens in methods.values() for token in tokens}
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        starting = self._start(join_address(host, port), tls)
        self.port = asyncio.run_coroutine_threadsafe(starting, self._loop).result()

    def close(self) -> None:
        asyncio.run_coroutine_threadsafe(self._stop(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _start(self, address: str, tls: Tls | None) -> int:
        from grpc_health.v1 import health, health_pb2, health_pb2_grpc
        from grpc_reflection.v1alpha import reflection

        name = self._service.full_name
        handlers = {method.name: self._guarded(method) for method in self._service.methods}
        self._server = grpc.aio.server(
            handlers=[grpc.method_handlers_generic_handler(name, handlers)],
            options=[*SIZE_OPTIONS, ("grpc.so_reuseport", 0)],
        )
        probe = health.aio.HealthServicer()
        await probe.set(name, health_pb2.HealthCheckResponse.SERVING)
        health_pb2_grpc.add_HealthServicer_to_server(probe, self._server)
        names = [name, health.SERVICE_NAME, reflection.SERVICE_NAME]
        reflection.enable_server_reflection(names, self._server)
        if tls:
            port = self._server.add_secure_port(address, grpc.ssl_server_credentials([tls]))
        else:
            port = self._server.add_insecure_port(address)
        await self._server.start()
        return port

    async def _stop(self) -> None:
        await self._server.stop(0.5)
        # The calls that it cut short must unwind while the loop still runs.
        calls = asyncio.all_tasks() - {asyncio.current_task()}
        await asyncio.gather(*calls, return_exceptions=True)

    def _guarded(self, method: MethodDescriptor) -> "grpc.RpcMethodHandler[Any, Any]":
        handler, tokens = self._methods[name := method.name.removeprefix(STREAM)]
        request_type = GetMessageClass(method.input_type)

        async def answer(data: bytes) -> Any:
            return (await handler(request_type.FromString(data))).SerializeToString()

        async def answer_next(context: Any) -> bool:
            """A function of its own, so that an idle stream holds no request."""
            if (data := await context.read()) is grpc.aio.EOF:
                return False
            await context.write(await answer(data))
            return True

        async def call(data: Any, context: Any) -> Any:
            try:
                self._authorize(dict(context.invocation_metadata()), tokens)
                if not method.client_streaming:
                    return await answer(data)
                while await answer_next(context):
                    pass
            except DecodeError:
                await context.abort(grpc.StatusCode.INVALID_ARGUMENT, f"not a {name} message")
            except Refused as refusal:
                await context.abort(refusal.code, str(refusal))

        if method.client_streaming:
            return grpc.stream_stream_rpc_method_handler(call)
        return grpc.unary_unary_rpc_method_handler(call)

    def _authorize(self, metadata: dict[str, str], allowed: list[str]) -> None:
        given = metadata.get("authorization", "").encode()
        known = [t for t in self._tokens if hmac.compare_digest(given, f"Bearer {t}".encode())]
        if not known:
            raise Refused(grpc.StatusCode.UNAUTHENTICATED, "the token is missing or wrong")
        if known[0] not in allowed:
            raise Refused(grpc.StatusCode.PERMISSION_DENIED, "this call needs the run's token")
