"""Checkpoints, kills and long runs."""

import os
import random
import signal
import time
from collections import defaultdict
from statistics import mean, median

import psutil

from benchmarks.harness import SEEDS, Table, train, wait_until
from perilune import control
from perilune_core.files import Record

KILLS = 100
# Training goes on while most kills are repaired, so a run of the default length ends too soon.
CHAOS_STEPS = 1_000_000
SOAK_SECONDS = 20 * 60
ROLES = ("worker", "evaluator", "learner", "replay")


def pids(status: Record, role: str) -> list[int]:
    return [process["pid"] for process in status["processes"] if process["role"] == role]


def checkpoint() -> Table:
    """Checkpoints come 60 times as often as by default, so that their cost stands out."""
    every, seconds = 1.0, 20.0
    full = "--steps 1e9 --workers 2 --set replay.warmup_steps=1e6 --set evaluation.every_steps=1e9"
    raw: dict[str, list[float]] = defaultdict(list)
    with train(f"{full} --set evaluation.episodes=1") as run:
        wait_until(run, lambda status: status["updates"])
        for interval in (1e6, every, 1e6, every):
            control.stop(run.folder)
            run.resume(f"--workers 1 --set checkpoint.every_seconds={interval}")
            first = wait_until(run, lambda status: status.get("updates_per_second"))
            time.sleep(seconds)
            last = control.status(run.folder)
            learned = {key: last[key] - first[key] for key in ("updates", "learning_seconds")}
            raw[str(interval)].append(learned["updates"] / learned["learning_seconds"])
    never, often = (mean(speeds) for speeds in raw.values())
    cost = (1 - often / never) * every
    rows = [
        ["Updates/s with none", "With one a second", "Training lost to each", "At one a minute"],
        [f"{never:.0f}", f"{often:.0f}", f"{1000 * cost:.0f} ms", f"**{cost / 60:.2%}**"],
    ]
    return Table(rows, raw)


def chaos() -> Table:
    """Each kill follows the repair of the last, and up to 400 more steps."""
    rng, repairs = random.Random(SEEDS[0]), defaultdict[str, list[float]](list)
    options = f"--seed {SEEDS[0]} --steps {CHAOS_STEPS} --workers 2"
    with train(f"{options} --set checkpoint.every_seconds=3") as run:
        status = wait_until(run, lambda now: len(now["processes"]) == 5 and now["updates"])
        for _ in range(KILLS):
            steps, role = status["env_steps"] + rng.randrange(400), rng.choice(ROLES)
            status = wait_until(run, lambda now, steps=steps: now["env_steps"] > steps)  # type: ignore[misc]
            os.kill(victim := rng.choice(pids(status, role)), signal.SIGKILL)
            began = time.monotonic()

            def repaired(now: Record, role: str = role, victim: int = victim) -> bool:
                return len(now["processes"]) == 5 and victim not in pids(now, role)

            status = wait_until(run, repaired)
            repairs[role].append(time.monotonic() - began)
        summary, held_out = run.finish(), run.held_out("last")
    rows = [["", "Kills", "Median repair, s", "Longest, s"]]
    rows += [
        [r, str(len(repairs[r])), f"{median(repairs[r]):.1f}", f"{max(repairs[r]):.1f}"]
        for r in ROLES
    ]
    outcome = (
        f"The run finished its {summary['env_steps']:,} steps at a replay ratio of "
        f"{summary['replay_ratio']:.3f}, having lost {summary['rows_lost']:,} rows and "
        f"{summary['updates_lost']:,} updates. Its final policy scored "
        f"**{held_out['return_mean']:.0f}** on 50 held-out episodes."
    )
    return Table(rows, {"repairs": repairs, "summary": summary, "held_out": held_out}, outcome)


def soak() -> Table:
    """The default run, with a buffer small enough to fill early and turn over several times."""
    capacity, raw = 50_000, defaultdict[str, list[float]](list)
    with train(f"--seed {SEEDS[0]} --steps 1e9 --set replay.capacity={capacity}") as run:
        status = wait_until(run, lambda now: now["replay_rows"] == capacity)
        supervisor, end = psutil.Process(run.process.pid), time.monotonic() + SOAK_SECONDS
        watched = {role: [psutil.Process(pid) for pid in pids(status, role)] for role in ROLES}
        ours = {process for group in watched.values() for process in group}
        watched |= {"supervisor": [supervisor], "Ray": list(set(supervisor.children(True)) - ours)}
        while time.monotonic() < end:
            for name, group in watched.items():
                raw[name].append(
                    round(sum(p.memory_info().rss for p in group if p.is_running()) / 1e6, 1)
                )
            time.sleep(10)
        steps = control.status(run.folder)["env_steps"]
    quarter = len(raw["Ray"]) // 4
    rows = [["Resident MB, median of minutes", "0 to 5", "5 to 10", "10 to 15", "15 to 20"]]
    for name, sizes in raw.items():
        rows.append([name, *(f"{median(sizes[i * quarter :][:quarter]):.0f}" for i in range(4))])
    return Table(rows, raw, f"The run took {steps:,} steps, with a buffer of {capacity:,} rows.")
