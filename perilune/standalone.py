"""`perilune replay-server`: the server with no run around it."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from perilune_core.errors import BadInput
from replay_server import rpc
from replay_server.service import ReplayServer
from replay_server.tokens import Tokens, default_token_file


@contextlib.contextmanager
def serve(
    host: str,
    port: int,
    capacity: int,
    token_file: Path | None,
    certificate: str | None,
    key: str | None,
) -> Iterator[str]:
    """Gives the lines that say how to use it. Tokens are kept, so a run outlasts a restart."""
    rpc.require_free(host, port, "--port or --host")
    if bool(certificate) != bool(key):
        raise BadInput("TLS needs both --tls-certificate and --tls-key")
    tls = rpc.Tls.read(certificate, key) if certificate and key else None
    known = token_file or default_token_file(port)
    tokens = Tokens.read(known) if known.exists() else Tokens()
    with contextlib.closing(ReplayServer(host, port, tokens, tls, capacity)) as server:
        path = token_file or default_token_file(server.port)
        if not known.exists():
            try:
                tokens.write(path)
            except OSError as error:
                raise BadInput(
                    f"cannot write {path}: {error.strerror}. Use --token-file."
                ) from error
        address = rpc.join_address(rpc.reachable(host), server.port)
        yield (
            f"replay server on {rpc.join_address(host, server.port)}, up to {capacity:,} rows\n"
            f"tokens   {path}\n"
            f"use      perilune train --set replay.address={address}"
            + (f" --set replay.token_file={path}" if token_file else "")
            + (f" --set replay.tls_certificate={certificate}" if tls else "")
        )
