"""What both ends of a gRPC call share: addresses, TLS, limits and plain errors."""

import socket
import ssl
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import grpc

from perilune_core.errors import BadInput

MAX_MESSAGE_BYTES = 256 * 2**20
SIZE_OPTIONS = [
    (f"grpc.max_{way}_message_length", MAX_MESSAGE_BYTES) for way in ("send", "receive")
]
# A service's method "StreamX" carries many calls of its method "X".
STREAM = "Stream"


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
