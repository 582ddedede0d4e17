"""What the presets learn."""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from statistics import mean, median

from benchmarks.harness import SEEDS, Table, listed, train
from perilune_core import machine
from perilune_core.files import Record

# RL Baselines3 Zoo's scores.
PUBLISHED = [
    ("Pendulum-v1", "pendulum", 20_000, -152),
    ("MountainCarContinuous-v0", "mountain-car", 50_000, 93),
    ("CartPole-v1", "dqn", 50_000, 500),
    ("LunarLander-v3", "dqn", 100_000, 154),
]
WALKER = [("BipedalWalker-v3", "walker", 500_000, 300)]
CARTPOLE = [
    ("CartPole-v1", name, steps, 475)
    for name, steps in [
        ("ppo", 100_000),
        ("a2c", 200_000),
        ("a3c", 200_000),
        ("reinforce", 300_000),
        ("actor-critic", 300_000),
        ("grpo", 300_000),
        ("es", 500_000),
    ]
]
LANDERS = [
    ("LunarLanderContinuous-v3", "ppo", 1_000_000, 270),
    ("LunarLander-v3", "ppo", 1_000_000, 242),
    ("LunarLander-v3", "a2c", 500_000, 156),
    ("LunarLanderContinuous-v3", "es", 1_000_000, 200),
]
A3C = [("LunarLander-v3", "a3c", 500_000, 156)]
EPISODES = 50
PATHS = {
    "plain float32": "--set learner.plain=true",
    "tuned float32": "--set learner.precision=float32",
    "tuned bfloat16": "--set learner.precision=bfloat16",
    "bfloat16, overlapped": "--set learner.precision=bfloat16 --set learner.overlap=true",
}


def final() -> Table:
    raw: list[Record] = []
    for seed in SEEDS:
        with train(f"--seed {seed}") as run:
            raw.append(
                {"seconds": run.finish()["command_seconds"]} | {"held_out": run.held_out("last")}
            )
    returns = [result["held_out"]["return_mean"] for result in raw]
    seconds = [result["seconds"] for result in raw]
    landed = [100 * result["held_out"]["success_rate"] for result in raw]
    rows = [
        ["", f"Seeds {SEEDS[0]} to {SEEDS[-1]}", "Result"],
        ["Return", listed(returns, 1), f"mean **{mean(returns):.1f}**, lowest {min(returns):.1f}"],
        ["Landed, %", listed(landed), f"mean {mean(landed):.0f}"],
        ["Whole command, seconds", listed(seconds), f"longest {max(seconds):.0f}"],
    ]
    return Table(rows, raw)


def scores(targets: Sequence[tuple[str, str, int, int]]) -> Table:
    def score(job: tuple[str, str, int, int]) -> Record:
        env, preset, steps, seed = job
        options = f"--local --set evaluation.every_steps={steps} --set evaluation.episodes=1"
        options += " --workers 4" * (preset == "a3c")  # so that its gradients are stale
        with train(f"--preset {preset} --env {env} --steps {steps} --seed {seed} {options}") as run:
            run.finish()
            return run.held_out("last", EPISODES)

    jobs = [(env, preset, steps, seed) for env, preset, steps, _ in targets for seed in SEEDS[:3]]
    with ThreadPoolExecutor(machine.cores()) as pool:
        raw = list(pool.map(score, jobs))
    rows = [["Environment", "Preset", "Steps", "3 seeds", "Median ± standard error", "To match"]]
    for index, (env, preset, steps, published) in enumerate(targets):
        results = raw[3 * index : 3 * index + 3]
        middle = sorted(results, key=lambda result: result["return_mean"])[1]
        error = middle["return_std"] / math.sqrt(EPISODES - 1)
        seeds = listed([result["return_mean"] for result in results], 1)
        ours = f"**{middle['return_mean']:.1f}** ± {error:.1f}"
        rows.append([env, f"`{preset}`", f"{steps:,}", seeds, ours, str(published)])
    return Table(rows, raw)


def curves() -> Table:
    """The reference's networks, as a whole service, since lanes do not overlap in a local run."""
    common = (
        "--preset reference --env Pendulum-v1 --steps 7000 --set replay.warmup_steps=1000 "
        "--set evaluation.every_steps=1000"
    )

    def curve(path: str, seed: int) -> dict[int, float]:
        with train(f"{common} {path} --seed {seed}") as run:
            run.finish()
            return {
                line["env_steps"]: line["return_mean"] for line in run.folder.read_evaluations()
            }

    raw = {name: [curve(path, seed) for seed in SEEDS[:3]] for name, path in PATHS.items()}
    scored = list(raw["plain float32"][0])
    rows = [["Steps", *(f"{steps:,}" for steps in scored)]]
    for name, runs in raw.items():
        rows.append([name, *(f"{median(run[steps] for run in runs):.0f}" for steps in scored)])
    return Table(rows, raw)
