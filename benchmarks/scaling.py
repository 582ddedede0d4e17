"""Many workers, and many writers."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from statistics import median

import psutil

from benchmarks.data_plane import SETTINGS, inserter, server
from benchmarks.harness import SEEDS, WORLDS, Table, listed, steps_per_second, train, wait_until
from perilune import control
from replay_server.client import connect
from replay_server.stubs import replay_pb2 as pb

WRITERS = 256


def workers() -> Table:
    free = "--set replay.updates_per_step=null --set replay.warmup_steps=100"
    raw = {}
    with train(f"--env {WORLDS}:Waiting --steps 1e9 {free}") as run:
        wait_until(run, lambda status: status["updates"])
        for count in (1, 2, 4, 8, 16, 32):
            began = time.perf_counter()
            assert control.scale(run.folder, count)["workers"] == count
            seconds = time.perf_counter() - began
            time.sleep(1)
            raw[count] = steps_per_second(run, 24 if count == 1 else 10), seconds
        learning = control.status(run.folder)["updates_per_second"]
    rows = [
        ["Workers", *map(str, raw)],
        ["Steps/s", *(f"{speed:,.0f}" for speed, _ in raw.values())],
        ["Share of linear", *(f"{speed / n / raw[1][0]:.0%}" for n, (speed, _) in raw.items())],
        ["`scale` took, s", "", *(f"{seconds:.1f}" for _, seconds in list(raw.values())[1:])],
    ]
    return Table(rows, raw, f"Beside 32 workers the learner made {learning:.0f} updates/s.")


def crowd() -> Table:
    often = "--set evaluation.every_steps=5000 --set evaluation.skip_when_behind=false"
    raw: dict[int, list[float]] = {1: [], 16: []}
    for seed in SEEDS:
        for count, steps in raw.items():
            with train(f"--stop-at-return 200 --seed {seed} --workers {count} {often}") as run:
                run.finish()
                steps.append(run.folder.read_evaluations()[-1]["env_steps"] / 1000)
    rows = [["Workers", f"Thousands of steps to 200, seeds {SEEDS[0]} to {SEEDS[-1]}", "Median"]]
    rows += [
        [str(count), listed(steps), f"**{median(steps):.0f}**"] for count, steps in raw.items()
    ]
    return Table(rows, raw)


def load() -> Table:
    """The server's own processor time, with 256 connections calling at once."""
    with train("--local --steps 5100 --set evaluation.episodes=1") as run:
        run.finish()
        weights = run.folder.read_policy("last").weights
    for name in [name for name in weights.arrays if name.startswith("critic.")]:
        del weights.arrays[name]
    with server(weights) as (endpoint, process), ThreadPoolExecutor(WRITERS) as pool:
        calls = [connect(endpoint) for _ in range(WRITERS)]
        works: dict[str, list[Callable[[], object]]] = {
            "small": [inserter(endpoint, f"small-{i}", 1) for i in range(WRITERS)],
            "large": [inserter(endpoint, f"large-{i}", 2049) for i in range(WRITERS)],
            "fetch": [partial(call, "GetWeights", pb.Nothing()) for call in calls],
        }
        raw = {}
        for name, each in works.items():
            list(pool.map(lambda work: work(), each))
            before = _processor_seconds(process)
            list(pool.map(lambda work: [work() for _ in range(20)], each))
            raw[name] = (_processor_seconds(process) - before) / (20 * WRITERS)
    size = sum(array.nbytes for array in weights.arrays.values())
    rows = [
        ["An `Insert`", "Each lander row in it", f"A fetch of the {size / 1e3:.0f} kB policy"],
        [
            f"{raw['small'] * 1e6:.0f} µs",
            f"{(raw['large'] - raw['small']) / 2048 * 1e6:.2f} µs",
            f"{raw['fetch'] * 1e6:.0f} µs",
        ],
    ]
    return Table(rows, raw, f"No call failed. The table held {SETTINGS.replay.capacity:,} rows.")


def _processor_seconds(process: psutil.Process) -> float:
    return sum(process.cpu_times()[:2])
