"""The replay server and the workers, with no learner."""

import contextlib
import itertools
import re
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import psutil

from actors.worker import chunk_steps
from benchmarks.harness import PERILUNE, Table, peer, train
from perilune import config, layers, roles
from perilune.table_keeper import TableKeeper
from perilune_core.arrays import Array
from perilune_core.environments import make_env
from perilune_core.policy import Policy
from perilune_core.weights import Weights
from replay_server.client import Reader, Writer, connect
from replay_server.limiter import updates_per_block
from replay_server.rpc import Endpoint
from replay_server.stubs import replay_pb2 as pb
from replay_server.tokens import Tokens

ROUNDS, SECONDS = 3, 2.0
LOOPBACK_ONLY = ("unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh")
SETTINGS, SPACES = config.resolve(None, {})
Work = Callable[[], int]


def per_second(work: Work, seconds: float = SECONDS) -> float:
    began, done = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - began) < seconds:
        done += work()
    return done / elapsed


@contextlib.contextmanager
def server(weights: Weights, *sets: str) -> Iterator[tuple[Endpoint, psutil.Process]]:
    """A server in its own process, with the ratio off so that nothing waits."""
    free = ["steps=1e12", "replay.updates_per_step=null", "replay.warmup_steps=0", *sets]
    settings, spaces = config.resolve(None, layers.from_overrides(free))
    with tempfile.TemporaryDirectory() as folder:
        tokens = Path(folder, "tokens.json")
        command = [*PERILUNE, "replay-server", "--port", "0", "--token-file", str(tokens)]
        command += ["--capacity", str(settings.replay.capacity)]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            try:
                assert process.stdout
                [address] = re.findall(r"on (\S+),", process.stdout.readline())
                endpoint = Endpoint(address, Tokens.read(tokens).run)
                keeper = TableKeeper(connect(endpoint), settings, spaces, credit_seconds=5)
                keeper.create(pb.TableState())
                keeper.open()
                Reader(connect(endpoint), 1).publish(weights, 0)
                yield endpoint, psutil.Process(process.pid)
            finally:
                process.terminate()


def inserter(endpoint: Endpoint, name: str, count: int = chunk_steps(SETTINGS, SPACES)) -> Work:
    writer, rng = Writer(connect(endpoint), name), np.random.default_rng(0)
    rows = {
        n: rng.random((count, *c.shape), np.float32) for n, c in SPACES.transition_schema().items()
    }

    def insert() -> int:
        writer.stage(rows, count)
        writer.send(count)
        return count

    return insert


def sampler(endpoint: Endpoint) -> Work:
    """Sends new priorities back for the last rows drawn, as the learner does."""
    reader, size = Reader(connect(endpoint), 1), SETTINGS.algorithm.batch_size
    batches = updates_per_block(SETTINGS.replay.max_policy_lag)
    errors = np.random.default_rng(0).lognormal(size=batches * size)
    priorities: tuple[Array, Array] | None = None

    def sample() -> int:
        nonlocal priorities
        request = pb.SampleRequest(batches=batches, batch_size=size, importance_exponent=0.4)
        rows = reader.sample(request, priorities).rows
        priorities = (rows["id"], errors) if "id" in rows else None
        return len(rows["reward"])

    return sample


def replay() -> Table:
    raw: dict[str, list[float]] = defaultdict(list)
    none = Weights("", {})
    with (
        server(none) as (uniform, _),
        server(none, "replay.priority_exponent=0.6") as (prioritised, _),
    ):
        for endpoint in (uniform, prioritised):
            fill = inserter(endpoint, "fill", 100_000)
            assert sum(fill() for _ in range(10)) == SETTINGS.replay.capacity
        for turn in range(ROUNDS):
            raw["insert"].append(per_second(inserter(uniform, f"alone-{turn}")))
            raw["sample"].append(per_second(sampler(uniform)))
            raw["prioritised"].append(per_second(sampler(prioritised)))
            crowd = [sampler(uniform), *(inserter(uniform, f"{turn}-{i}") for i in range(16))]
            with ThreadPoolExecutor(len(crowd)) as pool:
                sampled, *inserted = pool.map(per_second, crowd)
            raw["crowd sample"].append(sampled)
            raw["crowd insert"].append(sum(inserted))
            for name, speed in peer("reverb_table", prefix=LOOPBACK_ONLY).items():
                raw[f"reverb {name}"].append(speed)
    m = {name: median(speeds) for name, speeds in raw.items()}

    def row(label: str, name: str, other: str = "", called: str = "Reverb") -> list[str]:
        beside = f"**{m[name] / m[other]:.2f}** times {called} ({m[other]:,.0f})" if other else ""
        return [label, f"{m[name]:,.0f}", beside]

    rows = [
        ["", "Rows/s", "Compared"],
        row("Insert, one writer", "insert", "reverb insert"),
        row("Sample, uniform", "sample", "reverb sample"),
        row("Sample, prioritised, with priority updates", "prioritised", "sample", "uniform"),
        row("Insert, 16 writers beside a sampler", "crowd insert"),
        row("Sample, beside 16 writers", "crowd sample"),
    ]
    return Table(rows, raw)


def bare_stepper(policy: Policy) -> Work:
    """`env.step` and `reset` alone, replaying a flight of the same policy.

    Random actions would not do: a step costs more or less with the engines and the ground.
    """
    env, rng, flights = make_env(SETTINGS.env), np.random.default_rng(0), []
    for seed in range(16):
        (observation, _), actions, over = env.reset(seed=seed), [], False
        while not over:
            actions.append(
                np.float32(np.clip(policy.act(observation) + rng.normal(0, 0.2, 2), -1, 1))
            )
            observation, _, terminated, truncated, _ = env.step(actions[-1])
            over = terminated or truncated
        flights.append((seed, actions))
    turns = itertools.cycle(flights)

    def fly() -> int:
        seed, actions = next(turns)
        env.reset(seed=seed)
        for action in actions:
            env.step(action)
        return len(actions)

    return fly


def collection() -> Table:
    with train("--local --steps 20000 --set evaluation.episodes=1") as run:
        run.finish()
        weights = run.folder.read_policy("last").weights
    raw: dict[str, list[float]] = defaultdict(list)
    with server(weights) as (endpoint, _):
        bare, worker = (
            bare_stepper(Policy(weights)),
            roles.worker(SETTINGS, SPACES, endpoint, "w", 0, (0, 0)),
        )
        acknowledged = partial(Writer(connect(endpoint), "clock").send, 0)
        for _ in range(2 * ROUNDS + 1):
            raw["bare"].append(per_second(bare))
            began, before = time.perf_counter(), acknowledged().env_steps
            per_second(worker.step)
            raw["worker"].append(
                (acknowledged().env_steps - before) / (time.perf_counter() - began)
            )
    ours, limit = median(raw["worker"]), median(raw["bare"])
    rows = [
        ["One worker, steps/s", "Bare `env.step`, steps/s", "Share"],
        [f"{ours:,.0f}", f"{limit:,.0f}", f"**{ours / limit:.0%}**"],
    ]
    return Table(rows, raw)
