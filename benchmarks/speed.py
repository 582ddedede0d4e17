"""The whole service beside its peers. Ours and theirs take turns, and medians are compared."""

import shutil
import subprocess
import sys
import time
from collections import defaultdict
from statistics import mean, median

from benchmarks.harness import (
    HAS_GPU,
    NAMES,
    PERILUNE,
    SEEDS,
    Table,
    listed,
    output_of,
    peer,
    train,
)

ROUNDS = 3
UPDATES = 3000
PEER_UPDATES = 1024
SHAPES = {
    "ddpg": "--preset reference",
    "td3": "--preset reference --algorithm td3",
    "sac": "--preset reference --algorithm sac --set algorithm.hidden=[256,256]",
}
PEERS = {"ddpg": ["stable_baselines3", "sbx"], "td3": ["sbx"], "sac": ["sbx"]}
_ACT = """
import sys, time, timeit
began = time.perf_counter()
import perilune
policy = perilune.load_policy(sys.argv[1])
loading = time.perf_counter() - began
import numpy as np
observation = np.random.default_rng(0).random(8, np.float32)
print([loading, timeit.timeit(lambda: policy.act(observation), number=50_000) / 50_000])
"""
if HAS_GPU:  # where either may be the faster, and the runs must be longer to last as long
    PEERS = {algorithm: list(NAMES) for algorithm in SHAPES}
    UPDATES, PEER_UPDATES = 20 * UPDATES, 8 * PEER_UPDATES


def solve() -> Table:
    raw: dict[str, list[float]] = defaultdict(list)
    for seed in SEEDS:
        with train(f"--stop-at-return 200 --seed {seed}") as run:
            raw["ours"].append(run.finish()["command_seconds"])
            raw["held_out"].append(run.held_out("best")["return_mean"])
        raw["peer"].append(peer("trainers", "solve", "sbx", seed))
    ours, theirs = median(raw["ours"]), median(raw["peer"])
    rows = [
        ["", f"Seeds {SEEDS[0]} to {SEEDS[-1]}", "Result"],
        ["Perilune, seconds", listed(raw["ours"]), f"median **{ours:.0f}**"],
        ["SBX PPO, seconds", listed(raw["peer"]), f"median {theirs:.0f}"],
        ["Share of the peer's time", "", f"**{ours / theirs:.2f}**"],
        [
            "Held-out return where it stopped",
            listed(raw["held_out"]),
            f"mean {mean(raw['held_out']):.0f}",
        ],
    ]
    return Table(rows, raw)


def rate() -> Table:
    """Both sides use the GPU if there is one."""
    raw: dict[str, list[float]] = defaultdict(list)
    for seed in SEEDS[:ROUNDS]:
        for algorithm, shape in SHAPES.items():
            for name, overlap in ((algorithm, True), (f"{algorithm} in turn", False)):
                options = (
                    f"--steps {10_000 + UPDATES} --seed {seed} --set learner.overlap={overlap}"
                )
                with train(f"{shape} {options}") as run:
                    raw[name].append(run.finish()["updates_per_second"])
            for library in PEERS[algorithm]:
                speed = peer("trainers", "rate", library, algorithm, PEER_UPDATES)
                raw[f"{algorithm} {library}"].append(speed)
    rows = [
        [
            "Algorithm",
            "With `learner.overlap`, updates/s",
            "Peer",
            "Peer, updates/s",
            "Ratio of medians",
        ]
    ]
    rows[0] += ["By default", "Its ratio"]
    for algorithm, libraries in PEERS.items():
        for library in libraries:
            ours, theirs = raw[algorithm], raw[f"{algorithm} {library}"]
            ratio = f"**{median(ours) / median(theirs):.2f}**"
            rows.append([algorithm.upper(), listed(ours), NAMES[library], listed(theirs), ratio])
            in_turn = raw[f"{algorithm} in turn"]
            rows[-1] += [listed(in_turn), f"{median(in_turn) / median(theirs):.2f}"]
    return Table(rows, raw)


def share() -> Table:
    arguments = f"--preset reference --steps {10_000 + UPDATES // 3} --seed {SEEDS[0]}"
    with train(arguments) as run:
        alone = run.finish()["updates_per_second"]
    with train(arguments) as first, train(arguments) as second:
        both = [run.finish()["updates_per_second"] for run in (first, second)]
    rows = [
        ["Alone, updates/s", "Two at once, updates/s", "Share that each keeps"],
        [f"{alone:.0f}", listed(both), listed([speed / alone for speed in both], 2)],
    ]
    return Table(rows, {"alone": alone, "both": both})


def act() -> Table:
    raw: dict[str, list[float]] = defaultdict(list)
    with train("--local --preset reference --steps 10100 --set evaluation.episodes=1") as run:
        run.finish()
        for _ in range(2 * ROUNDS + 1):
            loading, acting = output_of([sys.executable, "-c", _ACT, str(run.folder.path)])
            raw["load"].append(loading)
            raw["ours"].append(1e6 * acting)
            raw["peer"].append(1e6 * peer("trainers", "predict"))
    load, ours, theirs = map(median, raw.values())
    rows = [
        ["`act`", "Stable-Baselines3's `predict`", "Ratio", "Import and `load_policy`"],
        [f"{ours:.1f} µs", f"{theirs:.0f} µs", f"**{theirs / ours:.1f}**", f"{load:.2f} s"],
    ]
    return Table(rows, raw)


def report() -> Table:
    """A real run of a million steps, with few updates to save time, and copies of it."""
    tiny = "--local --env Pendulum-v1 --set replay.updates_per_step=0.001 --set workers.envs=64"
    raw = {}
    with train(
        f"{tiny} --steps 1e6 --set evaluation.episodes=1 --set evaluation.skip_when_behind=false"
    ) as run:
        run.finish()
        copies = [
            shutil.copytree(
                run.folder.path,
                f"{run.folder.path}-{i}",
                ignore=shutil.ignore_patterns("checkpoints"),
            )
            for i in range(20)
        ]
        for count in (1, 20):
            began = time.perf_counter()
            command = [*PERILUNE, "report", *copies[:count], "--out", f"{run.folder.path}.html"]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
            raw[count] = time.perf_counter() - began
    return Table([["One run", "20 runs"], [f"{seconds:.2f} s" for seconds in raw.values()]], raw)
