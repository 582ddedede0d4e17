"""gRPC as Perilune uses it: a token on every call, optional TLS, deadlines and plain errors."""

import asyncio
import hmac
import random
import socket
import ssl
import threading
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import grpc
from google.protobuf.descriptor import ServiceDescriptor
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass

from perilune_core.errors import BadInput

MAX_MESSAGE_BYTES = 256 * 2**20
DEADLINE_SECONDS = 30.0
_SIZES = [(f"grpc.max_{way}_message_length", MAX_MESSAGE_BYTES) for way in ("send", "receive")]
_TRANSIENT = {
    grpc.StatusCode.UNAVAILABLE,
    grpc.StatusCode.DEADLINE_EXCEEDED,
    grpc.StatusCode.CANCELLED,
}

Handler = Callable[[Any], Awaitable[Any]]


class Refused(Exception):
    """The server answered, and the answer is no."""

    def __init__(self, code: grpc.StatusCode, message: str) -> None:
        super().__init__(message)
        self.code = code


class Malformed(Refused):
    """A message that cannot be right."""

    def __init__(self, message: str) -> None:
        super().__init__(grpc.StatusCode.INVALID_ARGUMENT, message)


class Unavailable(Exception):
    """The call was cut, or the server is not there. It is safe to make it again."""


@dataclass(frozen=True)
class Endpoint:
    address: str
    token: str = field(repr=False)
    certificate: bytes | None = field(default=None, repr=False)


class Tls(NamedTuple):
    key: bytes
    certificate: bytes

    @classmethod
    def read(cls, certificate: str, key: str) -> "Tls":
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, key, password="")
        except OSError as error:
            raise BadInput(
                f"{certificate} and {key} are not a PEM certificate and its key: {error}"
            ) from error
        return cls(Path(key).read_bytes(), Path(certificate).read_bytes())


def join_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def reachable(host: str, node: str | None = None) -> str:
    """The name to dial for a server that listens on `host`, from this machine or its cluster."""
    return {"0.0.0.0": node or "127.0.0.1", "::": node or "::1"}.get(host, host)


def require_free(host: str, port: int, setting: str) -> None:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        socket.create_server((host, port), family=family).close()
    except OSError as error:
        reason = (error.strerror or str(error)).partition(" (")[0]
        raise BadInput(
            f"cannot listen on {join_address(host, port)}: {reason}. "
            f"Choose another with {setting}; port 0 takes any free one."
        ) from error


class Channel:
    def __init__(self, service: ServiceDescriptor, endpoint: Endpoint) -> None:
        options = [
            *_SIZES,
            ("grpc.enable_http_proxy", 0),
            ("grpc.use_local_subchannel_pool", 1),  # a connection and a back-off of its own
            ("grpc.service_config_disable_resolution", 1),
            ("grpc.initial_reconnect_backoff_ms", 100),
            ("grpc.max_reconnect_backoff_ms", 1000),
        ]
        if endpoint.certificate:
            credentials = grpc.ssl_channel_credentials(endpoint.certificate)
            self._channel = grpc.secure_channel(endpoint.address, credentials, options)
        else:
            self._channel = grpc.insecure_channel(endpoint.address, options)
        self._metadata = (("authorization", f"Bearer {endpoint.token}"),)
        self._methods: dict[str, Any] = {
            method.name: self._channel.unary_unary(
                f"/{service.full_name}/{method.name}",
                GetMessageClass(method.input_type).SerializeToString,
                GetMessageClass(method.output_type).FromString,
            )
            for method in service.methods
        }
        self._failures = 0

    def __call__(self, method: str, request: Any, deadline: float = DEADLINE_SECONDS) -> Any:
        if self._failures:  # jitter, so that many clients do not all come back at once
            time.sleep(random.random() * min(0.5, 0.02 * 2 ** min(self._failures, 8)))
        try:
            reply = self._methods[method](request, timeout=deadline, metadata=self._metadata)
        except grpc.RpcError as error:
            if error.code() not in _TRANSIENT:
                raise Refused(error.code(), error.details() or "") from None
            self._failures += 1
            raise Unavailable(error.details()) from None
        self._failures = 0
        return reply

    def close(self) -> None:
        self._channel.close()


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
        asyncio.run_coroutine_threadsafe(self._server.stop(0.5), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _start(self, address: str, tls: Tls | None) -> int:
        from grpc_health.v1 import health, health_pb2, health_pb2_grpc
        from grpc_reflection.v1alpha import reflection

        name = self._service.full_name
        handlers = {method: self._guarded(method) for method in self._methods}
        self._server = grpc.aio.server(
            handlers=[grpc.method_handlers_generic_handler(name, handlers)],
            options=[*_SIZES, ("grpc.so_reuseport", 0)],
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

    def _guarded(self, method: str) -> "grpc.RpcMethodHandler[Any, Any]":
        handler, tokens = self._methods[method]
        request_type = GetMessageClass(self._service.methods_by_name[method].input_type)

        async def call(data: bytes, context: Any) -> Any:
            try:
                self._authorize(dict(context.invocation_metadata()), tokens)
                return (await handler(request_type.FromString(data))).SerializeToString()
            except DecodeError:
                await context.abort(grpc.StatusCode.INVALID_ARGUMENT, f"not a {method} message")
            except Refused as refusal:
                await context.abort(refusal.code, str(refusal))

        return grpc.unary_unary_rpc_method_handler(call)

    def _authorize(self, metadata: dict[str, str], allowed: list[str]) -> None:
        given = metadata.get("authorization", "").encode()
        known = [t for t in self._tokens if hmac.compare_digest(given, f"Bearer {t}".encode())]
        if not known:
            raise Refused(grpc.StatusCode.UNAUTHENTICATED, "the token is missing or wrong")
        if known[0] not in allowed:
            raise Refused(grpc.StatusCode.PERMISSION_DENIED, "this call needs the run's token")
