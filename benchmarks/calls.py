"""The gRPC calls that carry rows, beside what a bare socket can carry."""

import itertools
import socket
import threading
from functools import partial

import numpy as np

from actors.collectors import TransitionCollector
from actors.worker import chunk_steps
from benchmarks.data_plane import Work, per_second, server
from benchmarks.harness import WORLDS, Table
from learner.feed import batches_per_call
from perilune import config, layers
from perilune_core.arrays import Arrays, row_count
from perilune_core.weights import Weights
from replay_server import wire
from replay_server.client import Reader, Writer, connect
from replay_server.stubs import replay_pb2 as pb

CAPACITY = 5000
ENVS = {
    "lander": "LunarLanderContinuous-v3",
    "376 values": f"{WORLDS}:Wide",
    "images": f"{WORLDS}:Pixels",
}


def calls() -> Table:
    raw = {label: _timed(env) for label, env in ENVS.items()}
    limit = per_second(_socket_mover()) / 1e6
    rows = [["Rows", "Call", "Rows in it", "Milliseconds", "MB/s", "Server's peak MB"]]
    for label, figures in raw.items():
        for call in ("Insert", "Sample"):
            count, speed = figures[f"{call} rows"], figures[f"{call} a second"]
            megabytes, peak = speed * count * figures["row"] / 1e6, figures["peak"] / 1e6
            timing = f"{1e3 / speed:.2f}", f"{megabytes:,.0f}", f"{peak:.0f}"
            rows.append([label, f"`{call}`", f"{count:,}", *timing])
    empty = 1e3 / raw["lander"]["GetSchema a second"]
    outcome = f"`GetSchema` takes {empty:.2f} ms, and a bare socket carries {limit:,.0f} MB/s."
    return Table(rows, raw | {"socket": limit}, outcome)


def _timed(env: str) -> dict[str, float]:
    sets = [f"env={env}", f"replay.capacity={CAPACITY}"]
    settings, spaces = config.resolve(None, layers.from_overrides(sets))
    collector = TransitionCollector(settings, spaces, 0, np.random.default_rng(0))
    steps, row = chunk_steps(settings, spaces), wire.row_bytes(spaces.transition_schema())

    def chunk() -> Arrays:
        left = steps
        while left:
            left -= collector.advance(left)
        return collector.take(final=True)

    # More than the table holds, so that an image is new each time that it comes round.
    chunks = [chunk() for _ in range(CAPACITY // steps + 2)]
    size, turns = settings.algorithm.batch_size, itertools.cycle(chunks)
    batches = batches_per_call(settings, spaces)
    with server(Weights("", {}), *sets) as (endpoint, process):
        call = connect(endpoint)
        writer, reader = Writer(call, "timed"), Reader(call, 1)

        def insert() -> int:
            writer.stage(rows := next(turns), row_count(rows))
            return bool(writer.send(steps))

        request = pb.SampleRequest(batches=batches, batch_size=size)
        works: dict[str, Work] = {
            "Insert": insert,
            "Sample": lambda: bool(reader.sample(request)),
            "GetSchema": lambda: bool(call("GetSchema", pb.Nothing())),
        }
        speeds = {f"{name} a second": per_second(work) for name, work in works.items()}
        with open(f"/proc/{process.pid}/status") as status:
            [peak] = (1024 * int(line.split()[1]) for line in status if line.startswith("VmHWM"))
    return speeds | {"Insert rows": steps, "Sample rows": batches * size, "row": row, "peak": peak}


def _socket_mover() -> Work:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        receiver = socket.create_connection(listener.getsockname())
        sender, _ = listener.accept()
    data, home = np.random.default_rng(0).bytes(wire.CALL_BYTES), bytearray(wire.CALL_BYTES)

    def move() -> int:
        threading.Thread(target=partial(sender.sendall, data)).start()
        return receiver.recv_into(home, len(home), socket.MSG_WAITALL)

    return move
