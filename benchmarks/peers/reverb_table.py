"""Times one Reverb client on rows the size of the lander's. Prints rows a second, in and out.

Reverb listens on every interface, so the caller gives it a network with only loopback.
"""

import json
import multiprocessing
import time
from collections.abc import Callable

import numpy as np
import reverb
import tensorflow as tf

PORT, ROWS, BATCHES = 18500, 40_000, 400


def serve() -> None:
    table = reverb.Table(
        "rows",
        sampler=reverb.selectors.Uniform(),
        remover=reverb.selectors.Fifo(),
        max_size=1_000_000,
        rate_limiter=reverb.rate_limiters.MinSize(1),
        signature=tf.TensorSpec([20], tf.float32),
    )
    reverb.Server([table], port=PORT).wait()


def per_second(rows: int, work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return rows / (time.perf_counter() - began)


def insert(client: reverb.Client) -> None:
    with client.trajectory_writer(num_keep_alive_refs=1) as writer:
        for row in np.random.default_rng(0).random((ROWS, 20), np.float32):
            writer.append([row])
            writer.create_item("rows", 1.0, writer.history[0][-1])


if __name__ == "__main__":
    server = multiprocessing.get_context("spawn").Process(target=serve, daemon=True)
    server.start()
    client = reverb.Client(f"localhost:{PORT}")
    client.server_info(timeout=120)
    inserts = per_second(ROWS, lambda: insert(client))
    rows = reverb.TrajectoryDataset.from_table_signature(client.server_address, "rows", 1024)
    batches = rows.batch(256).as_numpy_iterator()
    next(batches)
    samples = per_second(256 * BATCHES, lambda: [next(batches) for _ in range(BATCHES)])
    print(json.dumps({"insert": inserts, "sample": samples}))
    server.kill()
