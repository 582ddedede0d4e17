"""The client's end of gRPC: a token and a deadline on every call, and a stream where one exists."""

import random
import time
from queue import SimpleQueue
from typing import Any

import grpc
from google.protobuf.descriptor import ServiceDescriptor
from google.protobuf.message_factory import GetMessageClass

from replay_server.rpc import SIZE_OPTIONS, STREAM, Endpoint, Refused, Unavailable

DEADLINE_SECONDS = 30.0
# gRPC has deadlines only for whole streams. So one gets this many times a call's deadline, and
# takes calls for as long as a full deadline is left.
_STREAM_LIFE = 1.2
_TRANSIENT = {
    grpc.StatusCode.UNAVAILABLE,
    grpc.StatusCode.DEADLINE_EXCEEDED,
    grpc.StatusCode.CANCELLED,
}


class _Stream:
    def __init__(self, method: Any, seconds: float, metadata: Any) -> None:
        self._requests = requests = SimpleQueue[bytes | None]()
        self._replies = method(iter(requests.get, None), timeout=seconds, metadata=metadata)
        # However it ends, or a thread of gRPC's would wait for the next request for ever.
        self._replies.add_done_callback(lambda _: requests.put(None))

    def lasts(self, seconds: float) -> bool:
        return bool(self._replies.is_active() and self._replies.time_remaining() >= seconds)

    def __call__(self, request: bytes) -> Any:
        self._requests.put(request)
        if (reply := next(self._replies, None)) is None:
            raise Unavailable("the server ended the stream")
        return reply

    def close(self) -> None:
        self._replies.cancel()


class Channel:
    def __init__(self, service: ServiceDescriptor, endpoint: Endpoint) -> None:
        options = [
            *SIZE_OPTIONS,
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
        self._methods: dict[str, Any] = {}
        for method in service.methods:
            make = (
                self._channel.stream_stream
                if method.client_streaming
                else self._channel.unary_unary
            )
            self._methods[method.name] = make(
                f"/{service.full_name}/{method.name}",
                response_deserializer=GetMessageClass(method.output_type).FromString,
            )
        self._idle: dict[tuple[str, float], _Stream] = {}
        self._failures = 0

    def __call__(self, method: str, request: Any, deadline: float = DEADLINE_SECONDS) -> Any:
        if self._failures:  # jitter, so that many clients do not all come back at once
            time.sleep(random.random() * min(0.5, 0.02 * 2 ** min(self._failures, 8)))
        try:
            reply = self._send(method, request.SerializeToString(), deadline)
        except grpc.RpcError as error:
            if error.code() not in _TRANSIENT:
                raise Refused(error.code(), error.details() or "") from None
            self._failures += 1
            raise Unavailable(error.details()) from None
        self._failures = 0
        return reply

    def close(self) -> None:
        self._channel.close()

    def _send(self, method: str, request: bytes, deadline: float) -> Any:
        if STREAM + method not in self._methods:
            return self._methods[method](request, timeout=deadline, metadata=self._metadata)
        # It is put back only with its reply read, so no call can get another's.
        stream = self._idle.pop((method, deadline), None)
        if stream and not stream.lasts(deadline):
            stream.close()
            stream = None
        stream = stream or _Stream(
            self._methods[STREAM + method], _STREAM_LIFE * deadline, self._metadata
        )
        reply = stream(request)
        self._idle[method, deadline] = stream
        return reply
