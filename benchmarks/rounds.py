"""The speed of the algorithms that use each row once."""

from collections import defaultdict
from statistics import median

from benchmarks.data_plane import bare_stepper, per_second
from benchmarks.harness import (
    NAMES,
    SEEDS,
    Table,
    listed,
    peer,
    steps_per_second,
    train,
    wait_until,
)
from perilune_core.policy import Policy

ROUNDS = 3
# Stable-Baselines3's defaults but for RL Zoo's 8 environments, and so 40 steps an update.
_A2C = (
    "--preset a2c --env LunarLander-v3 --set workers.envs=8 --set algorithm.round_steps=40 "
    "--set algorithm.learning_rate=8.3e-4 --set algorithm.normalize_observations=false "
    "--set algorithm.normalize_rewards=false --set algorithm.normalize_advantages=false"
)
# Our options, the peer and its algorithm, and the steps to time.
RACES = {
    "PPO, 2 workers": ("--preset ppo-zoo --workers 2", "sbx", "PPO", 8 * 16_384),
    "A2C, `--local`": (f"{_A2C} --local", "stable_baselines3", "A2C", 60_000),
    "A2C, 1 worker": (_A2C, "stable_baselines3", "A2C", 60_000),
}


def on_policy() -> Table:
    raw: dict[str, list[float]] = defaultdict(list)
    for seed in SEEDS[:ROUNDS]:
        for label, (options, library, algorithm, steps) in RACES.items():
            with train(
                f"{options} --steps {steps} --seed {seed} --set evaluation.episodes=0"
            ) as run:
                summary = run.finish()
            # The learner's clock starts with its first update, by when one round is in.
            first = 16_384 if algorithm == "PPO" else 40
            raw[label].append((steps - first) / summary["learning_seconds"])
            raw[f"{label} peer"].append(peer("trainers", "steps", library, algorithm, steps, seed))
    rows = [["", "Perilune, steps/s", "Peer", "Peer, steps/s", "Ratio of medians"]]
    for label, (_, library, _, _) in RACES.items():
        ours, theirs = raw[label], raw[f"{label} peer"]
        ratio = f"**{median(ours) / median(theirs):.2f}**"
        rows.append([label, listed(ours), NAMES[library], listed(theirs), ratio])
    return Table(rows, raw)


def evolution() -> Table:
    """The learning rate is nil, so that the bare loop can replay flights like those timed."""
    still = "--set algorithm.learning_rate=1e-12 --set algorithm.final_learning_rate=0"
    raw: dict[str, list[float]] = defaultdict(list)
    for seed in SEEDS[:ROUNDS]:
        common = f"--preset es --seed {seed} --set evaluation.episodes=0"
        with train(f"{common} --steps 200000") as run:
            run.finish()
            run.resume(f"--steps 1e9 {still}")
            wait_until(run, lambda status: status["env_steps"] > 230_000)
            raw["ours"].append(steps_per_second(run, 6))
            run.process.terminate()
            run.finish()
            weights = run.folder.read_policy("last").weights
        raw["bare"].append(per_second(bare_stepper(Policy(weights)), 4))
    share = f"**{median(o / b for o, b in zip(*raw.values(), strict=True)):.0%}**"
    rows = [
        ["One worker, steps/s", "Bare `env.step`, steps/s", "Median share"],
        [listed(raw["ours"]), listed(raw["bare"]), share],
    ]
    return Table(rows, raw)
