"""Environments and sizes that no default was tuned on."""

from collections import defaultdict
from statistics import median

from benchmarks.data_plane import inserter, per_second, sampler, server
from benchmarks.harness import SEEDS, WORLDS, Table, peer, steps_per_second, train, wait_until
from perilune_core.weights import Weights

ROUNDS = 3
# The environment, the layers' width, and the updates to time.
SHAPES = {
    "376 values, TD3, 64 x 64": ("Wide", 64, 3000),
    "376 values, TD3, 256 x 256": ("Wide", 256, 1500),
    "84 x 84 x 4, DQN": ("Pixels", 64, 500),
}


def mujoco() -> Table:
    rows = [["Environment", "Seconds", "Perilune at 200,000 steps", "SBX TD3 in that time"]]
    raw = {}
    for env in ("Hopper-v5", "HalfCheetah-v5"):
        with train(f"--env {env} --steps 200000 --seed {SEEDS[0]}") as run:
            seconds, ours = run.finish()["command_seconds"], run.held_out("last", 10)["return_mean"]
        theirs, steps = peer("trainers", "within", env, seconds, SEEDS[0])
        raw[env] = {"seconds": seconds, "ours": ours, "peer": theirs, "peer_steps": steps}
        rows.append(
            [env, f"{seconds:.0f}", f"**{ours:,.0f}**", f"{theirs:,.0f} at {steps:,} steps"]
        )
    return Table(rows, raw)


def shapes() -> Table:
    raw: dict[str, list[float]] = defaultdict(list)
    for _ in range(ROUNDS):
        for label, (world, width, updates) in SHAPES.items():
            common = (
                f"--env {WORLDS}:{world} --set algorithm.hidden=[{width},{width}] "
                "--set replay.capacity=20000 --set replay.warmup_steps=256 "
                "--set evaluation.episodes=0 --set workers.envs=24"
            )
            with train(
                f"{common} --workers 2 --steps 1e9 --set replay.updates_per_step=1e-9"
            ) as run:
                wait_until(
                    run, lambda status: status["env_steps"] > 1000 and status["workers"] == 2
                )
                raw[f"{label}: steps/s"].append(steps_per_second(run, 4))
            with train(f"{common} --steps {256 + updates} --set replay.updates_per_step=1") as run:
                raw[f"{label}: updates/s"].append(run.finish()["updates_per_second"])
            speeds = peer("trainers", "shape", WORLDS.parent, world, width)
            for kind, speed in zip(("steps/s", "updates/s"), speeds, strict=True):
                raw[f"{label}: {kind} peer"].append(speed)
    rows = [["", "Perilune", "Stable-Baselines3", "Ratio"]]
    for name in (name for name in raw if not name.endswith("peer")):
        ours, theirs = median(raw[name]), median(raw[f"{name} peer"])
        rows.append([name, f"{ours:,.0f}", f"{theirs:,.0f}", f"**{ours / theirs:.2f}**"])
    return Table(rows, raw)


def capacity() -> Table:
    rows, raw = [["Rows", "Server's memory for each", "Time for each sampled row"]], {}
    with server(Weights("", {}), "replay.capacity=256") as (_, process):
        idle = process.memory_info().rss  # an empty table may already hold some of its pages
    for count in (1_000_000, 10_000_000):
        with server(Weights("", {}), f"replay.capacity={count}") as (endpoint, process):
            fill = inserter(endpoint, "fill", 10_000)
            assert sum(fill() for _ in range(count // 10_000)) == count
            size = (process.memory_info().rss - idle) / count
            speed = median(per_second(sampler(endpoint)) for _ in range(ROUNDS))
        raw[count] = size, speed
        rows.append([f"{count:,}", f"{size:.0f} bytes", f"{1e9 / speed:.0f} ns"])
    return Table(rows, raw)
