"""How `status`, `scale` and `stop` reach a live run, and what they say of one that is not."""

import contextlib
import json
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from perilune.run_folder import RunFolder
from perilune_core.errors import BadInput, RunFailed
from perilune_core.files import Record, read_json
from replay_server.channel import Channel
from replay_server.rpc import Endpoint, Malformed, Refused, Unavailable
from replay_server.server import Handler, Server
from replay_server.stubs import control_pb2 as pb
from replay_server.tokens import Tokens

if TYPE_CHECKING:
    from perilune.ledger import Ledger

SERVICE = pb.DESCRIPTOR.services_by_name["Control"]
HOST = "127.0.0.1"
ANSWER_SECONDS, SCALE_SECONDS = 10.0, 60.0


@contextlib.contextmanager
def serve_control(tokens: Tokens, ledger: "Ledger", stop: Callable[[], None]) -> Iterator[int]:
    """Gives the port."""

    async def get_status(request: pb.ControlRequest) -> pb.StatusReply:
        return pb.StatusReply(json=json.dumps(ledger.live_status()))

    async def on_stop(request: pb.ControlRequest) -> pb.StatusReply:
        stop()
        return await get_status(request)

    async def on_scale(request: pb.ScaleRequest) -> pb.StatusReply:
        try:
            ledger.scale(request.workers or ledger.settings.workers.count, not request.workers)
        except BadInput as error:
            raise Malformed(str(error)) from error
        return await get_status(pb.ControlRequest())

    handlers: dict[str, Handler] = {"GetStatus": get_status, "Stop": on_stop, "Scale": on_scale}
    methods = {name: (handler, [tokens.run]) for name, handler in handlers.items()}
    with contextlib.closing(Server(SERVICE, methods, HOST, 0)) as server:
        yield server.port


def status(folder: RunFolder) -> Record:
    if live := _ask(folder, "GetStatus"):
        return live
    summary = read_json(folder.summary)
    if summary.get("status", "running") == "running":
        holder = folder.other_holder()
        summary |= {"status": "running", "supervisor": holder} if holder else {"status": "dead"}
    nothing_yet = {"env_steps": 0, "updates": 0, "replay_rows": 0}
    return nothing_yet | summary | {"workers": 0, "bottleneck": None, "processes": []}


def stop(folder: RunFolder) -> bool:
    """Returns once the run has saved and ended. False if it was not running."""
    _require_here(folder)
    if not _ask(folder, "Stop"):
        return False
    while folder.is_live():
        time.sleep(0.1)
    return True


def scale(folder: RunFolder, workers: int | None) -> Record:
    """The status once the run has that many workers, or no room for them. None is automatic."""
    _require_here(folder)
    state = _ask(folder, "Scale", pb.ScaleRequest(workers=workers))
    if state is None:
        raise BadInput(f"{folder.path} is not running: use `perilune resume` with --workers")
    earlier, began = state["unplaced"], time.monotonic()
    while workers and state["workers"] != workers and time.monotonic() - began < SCALE_SECONDS:
        fresh = state.get("unplaced") != earlier or time.monotonic() - began > ANSWER_SECONDS / 2
        if state["status"] != "running" or (state.get("unplaced") and fresh):
            break
        time.sleep(0.1)
        state = status(folder)
    return state


def _require_here(folder: RunFolder) -> None:
    if holder := folder.other_holder():
        raise BadInput(f"the supervisor of {folder.path} is on {holder}: run this command there")


def _ask(folder: RunFolder, method: str, request: pb.ScaleRequest | None = None) -> Record | None:
    """None if no supervisor holds the folder. One that is starting or ending is waited for."""
    deadline = time.monotonic() + ANSWER_SECONDS
    while folder.is_live():
        if time.monotonic() > deadline:
            raise RunFailed(f"the supervisor of {folder.path} does not answer")
        if port := read_json(folder.addresses).get("control_port"):
            endpoint = Endpoint(f"{HOST}:{int(port)}", Tokens.read(folder.tokens).run)
            with contextlib.closing(Channel(SERVICE, endpoint)) as call:
                try:
                    return json.loads(call(method, request or pb.ControlRequest(), 5).json)
                except Refused as refusal:
                    raise BadInput(f"{folder.path} refused the call: {refusal}") from refusal
                except Unavailable:
                    pass
        time.sleep(0.1)
    return None
