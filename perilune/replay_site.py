"""Where a run's replay server is: in this process, in one of its own, or running already."""

import contextlib
import socket
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import psutil

from perilune import roles
from perilune.table_keeper import TableKeeper
from perilune_core.errors import BadInput
from perilune_core.reports import Role
from perilune_core.settings import RunSettings
from perilune_core.spaces import Spaces
from replay_server import rpc
from replay_server.client import InProcess, connect
from replay_server.memory import require_room
from replay_server.replay import Replay
from replay_server.stubs import replay_pb2 as pb
from replay_server.tokens import Tokens, default_token_file

# Long enough for any healthy chunk, short enough that a hung worker hardly holds the learner up.
CREDIT_SECONDS = 5.0


@dataclass(frozen=True)
class ReplaySite:
    server: rpc.Endpoint | InProcess
    keeper: TableKeeper
    make_server: Callable[[], Role] | None = None  # if the run has to start it


@contextlib.contextmanager
def replay_site(
    settings: RunSettings, spaces: Spaces, tokens: Tokens, local: bool, node: str | None
) -> Iterator[ReplaySite]:
    """Refuses what cannot work before anything is started or written.

    `node` is this machine's address in a cluster, whose workers could not reach its loopback.
    """
    replay, schema = settings.replay, settings.algorithm.columns(spaces)
    rounds = settings.algorithm.rounds()
    with contextlib.ExitStack() as stack:
        make_server = None
        server: rpc.Endpoint | InProcess
        if replay.address:
            if local:
                raise BadInput("--local keeps the table in its own process: drop replay.address")
            server = _outside_endpoint(replay.address, replay.token_file, replay.tls_certificate)
        else:
            require_room(
                schema,
                1 if rounds else replay.capacity,
                replay.priority_exponent > 0,
                settings.steps,
            )
            server = InProcess(Replay())
        if not (local or replay.address):
            tls = None
            if replay.tls_certificate and replay.tls_key:
                tls = rpc.Tls.read(replay.tls_certificate, replay.tls_key)
            host = node if node and replay.host == "127.0.0.1" else replay.host
            port = stack.enter_context(_reserved(host, replay.port))
            address = rpc.join_address(rpc.reachable(host, node), port)
            server = rpc.Endpoint(address, tokens.run, tls.certificate if tls else None)
            make_server = partial(roles.replay, host, port, tokens, tls)

        connection = stack.enter_context(contextlib.closing(connect(server)))
        keeper = TableKeeper(connection, settings, spaces, 1e9 if local else CREDIT_SECONDS)
        if replay.address:
            try:
                keeper.create(pb.TableState())
            except (rpc.Unavailable, rpc.Refused) as error:
                raise BadInput(
                    f"cannot use the replay server at {replay.address}: {error}\n"
                    "Start one with `perilune replay-server`, or drop replay.address. "
                    "For one with TLS, set replay.tls_certificate."
                ) from error
            stack.callback(keeper.drop)
        yield ReplaySite(server, keeper, make_server)


def _outside_endpoint(
    address: str, token_file: str | None, certificate: str | None
) -> rpc.Endpoint:
    path = Path(token_file) if token_file else default_token_file(address.rpartition(":")[2])
    if not path.exists():
        raise BadInput(
            f"the tokens of the replay server at {address} are not in {path}: start it with "
            "`perilune replay-server`, and set replay.token_file to the file that it names"
        )
    if certificate and not Path(certificate).is_file():
        raise BadInput(f"replay.tls_certificate: there is no file {certificate}")
    return rpc.Endpoint(
        address, Tokens.read(path).run, Path(certificate).read_bytes() if certificate else None
    )


@contextlib.contextmanager
def _reserved(host: str, port: int) -> Iterator[int]:
    """Keep a port for the server through its restarts.

    On Linux a socket that is bound but not listening lets the server bind too, and keeps the
    system from giving the port to anyone who asks for a free one.
    """
    rpc.require_free(host, port, "--set replay.port or replay.host")
    with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind((host, port))
        port = holder.getsockname()[1]
        if not psutil.LINUX:
            holder.close()
        yield port
