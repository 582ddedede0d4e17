"""The study's runs, and the figures that are kept of each."""

import json
import subprocess
from datetime import date
from typing import NamedTuple

from benchmarks.harness import PERILUNE, ROOT, SEEDS, evaluate
from benchmarks.publishing import RESULTS, hardware
from perilune.run_folder import RunFolder
from perilune_core.files import Record, read_json, write_whole

SHORT_STEPS = 100_000
_SHORT = f"--preset reference --steps {SHORT_STEPS}"
_CURVES = ("env_steps", "return_mean", "q_bias_mean", "q_bias_uncorrected", "q_mean")
_SCORES = (*_CURVES, "return_std", "success_rate", "q_overestimated_share")


class Arm(NamedTuple):
    label: str
    options: str
    seeds: tuple[int, ...] = SEEDS[:3]


ARMS = {
    "ddpg": Arm("DDPG", "--preset reference", SEEDS),
    "ppo": Arm(
        "PPO",
        "--preset ppo --set evaluation.every_steps=10000 --set evaluation.skip_when_behind=false",
        SEEDS,
    ),
    "twin": Arm("twin critics alone", f"{_SHORT} --set algorithm.twin_critics=true"),
    "smoothing": Arm("target noise alone", f"{_SHORT} --set algorithm.target_noise=0.2"),
    "delay": Arm("delayed actor alone", f"{_SHORT} --set algorithm.policy_delay=2"),
    "td3": Arm("TD3", f"{_SHORT} --algorithm td3"),
    "float32": Arm("DDPG in plain float32", f"{_SHORT} --set learner.plain=true"),
}


def train(arm: str, seed: int) -> None:
    """As a sweep of one run, which goes on from wherever it was stopped."""
    out = ROOT / "runs" / "study" / arm
    options = [*ARMS[arm].options.split(), "--seeds", f"{seed}-{seed}", "--out", str(out)]
    subprocess.run([*PERILUNE, "sweep", *options], check=False)
    folder = RunFolder(out / f"seed={seed}")
    if read_json(folder.summary).get("status") != "finished":
        raise SystemExit(f"{folder.path} has not finished. The same command goes on with it.")
    keep(arm, seed, folder)


def keep(arm: str, seed: int, folder: RunFolder) -> None:
    text = json.dumps(_figures(folder)) + "\n"
    write_whole(RESULTS / "study" / f"{arm}-{seed}.json", text.encode())


def stored(arm: str) -> dict[int, Record]:
    """By seed, for those that have ended."""
    paths = {seed: RESULTS / "study" / f"{arm}-{seed}.json" for seed in ARMS[arm].seeds}
    return {seed: read_json(path) for seed, path in paths.items() if path.exists()}


def _figures(folder: RunFolder) -> Record:
    def kept(line: Record) -> Record:
        return {key: round(line[key], 2) for key in _SCORES}

    summary, lines = read_json(folder.summary), folder.read_evaluations()
    short = min(steps for steps in folder.snapshot_steps() if steps >= SHORT_STEPS)
    checkpoints = {"final": "last", "best": "best", "short": str(short)}
    return {
        "machine": hardware(),
        "date": str(date.today()),
        **{key: summary[key] for key in ("seconds", "updates", "restarts", "hardware")},
        **{name: kept(evaluate(folder, "--checkpoint", c)) for name, c in checkpoints.items()},
        "progression": list(map(kept, evaluate(folder, "--progression"))),
        "curves": {key: [round(line[key], 2) for line in lines] for key in _CURVES},
    }
