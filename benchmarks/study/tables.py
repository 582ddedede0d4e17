"""The tables of docs/study.md, from the figures of the runs that have ended."""

import math
from collections.abc import Callable
from statistics import mean, median

from benchmarks.harness import listed
from benchmarks.publishing import paste
from benchmarks.study.runs import ARMS, SHORT_STEPS, stored
from perilune_core.files import Record

SOLVED = 200
PUBLISHED = {
    "final": [273.9, 273.8, 228.5, 264.4, 204.6],
    "best": [280.7, 261.1, 262.2, 264.4, 284.3],
    "solved": [460.0, 350.0, 410.0, 540.0, 270.0],
}
_BIASES = {"uncorrected": "q_bias_uncorrected", "corrected": "q_bias_mean"}
# The first evaluation is of untrained networks.
_WARMUP_STEPS, _LAST_TENTH = 10_000, 900_000

Rows = list[list[str]]


def write() -> None:
    tables = {"scores": _scores, "bias": _bias, "progression": _progression, "fixes": _fixes}
    for name, table in tables.items():
        paste(f"study-{name}", table())
    runs = [run for arm in ARMS for run in stored(arm).values()]
    where = "; ".join(sorted({f"{run['machine']}, {run['date']}" for run in runs}))
    paste("study-time", _time(), f"`make study`, on {where}.")


def _scores() -> Rows:
    def row(label: str, figures: dict[str, list[float]]) -> list[str]:
        final, best, solved = figures.values()
        return [
            label,
            *(f"{listed(scores, 1)}: **{mean(scores):.1f}**" for scores in (final, best)),
            f"{listed(solved)}: **{median(solved):.0f}**".replace("inf", "never"),
        ]

    heading = ["", "Final policy: mean", "Best checkpoint: mean"]
    rows = [[*heading, f"Thousands of steps to {SOLVED}: median"], row("Published", PUBLISHED)]
    for arm in ("ddpg", "ppo"):
        if runs := stored(arm).values():
            figures = {key: [run[key]["return_mean"] for run in runs] for key in ("final", "best")}
            rows.append(row(ARMS[arm].label, figures | {"solved": list(map(_solved, runs))}))
    return rows


def _bias() -> Rows:
    runs = stored("ddpg")
    measures: dict[str, Callable[[Record, str], float]] = {
        "Mean over the run": lambda run, key: mean(_curve(run, key)),
        "Peak": lambda run, key: max(_curve(run, key)),
        "Mean over its last tenth": lambda run, key: mean(_curve(run, key, _LAST_TENTH)),
        "Final policy, held out": lambda run, key: run["final"][key],
        "Evaluations above zero, %": lambda run, key: 100 * mean(b > 0 for b in _curve(run, key)),
    }
    rows = [["", "", *(f"Seed {seed}" for seed in runs), "Mean"]]
    for label, measure in measures.items():
        for kind, key in _BIASES.items():
            values = [measure(run, key) for run in runs.values()]
            shown = label if kind == "uncorrected" else ""
            rows.append([shown, kind, *(f"{v:.1f}" for v in values), f"**{mean(values):.1f}**"])
    return rows


def _progression() -> Rows:
    ranked = sorted(stored("ddpg").items(), key=lambda each: each[1]["final"]["return_mean"])
    seed, run = ranked[len(ranked) // 2]
    lines = run["progression"]
    return [
        [f"Seed {seed}, at step", *(f"{line['env_steps']:,}" for line in lines)],
        ["Mean return", *(f"{line['return_mean']:.1f}" for line in lines)],
        ["Landed", *(f"{line['success_rate']:.0%}" for line in lines)],
    ]


def _time() -> Rows:
    rows = [["", "Minutes for each seed", "Median", "Updates"]]
    minutes = {}
    for arm in ("ddpg", "ppo"):
        if runs := list(stored(arm).values()):
            each = [run["seconds"] / 60 for run in runs]
            minutes[arm], updates = median(each), f"{runs[0]['updates']:,}"
            rows.append([ARMS[arm].label, listed(each, 1), f"{minutes[arm]:.1f}", updates])
    if "ppo" in minutes:
        rows.append(["Ratio", "", f"**{minutes['ddpg'] / minutes['ppo']:.0f}**", ""])
    return rows


def _fixes() -> Rows:
    """Nothing in a DDPG run depends on its length, so a long run's start stands for a short one."""
    columns: dict[str, Callable[[Record], float]] = {
        f"Bias, {kind}": lambda run, key=key: mean(_curve(run, key, until=SHORT_STEPS))  # type: ignore[misc]
        for kind, key in _BIASES.items()
    }
    columns["Mean Q"] = lambda run: mean(_curve(run, "q_mean", until=SHORT_STEPS))
    columns["Return on the way"] = lambda run: mean(_curve(run, "return_mean", until=SHORT_STEPS))
    columns["Return at the end"] = lambda run: run["short"]["return_mean"]
    rows = [["", *columns]]
    for arm in (arm for arm in ARMS if arm != "ppo"):
        if runs := stored(arm).values():
            each = [list(map(measure, runs)) for measure in columns.values()]
            rows.append([ARMS[arm].label, *(f"{listed(v)}: **{mean(v):.0f}**" for v in each)])
    return rows


def _curve(
    run: Record, key: str, after: int = _WARMUP_STEPS, until: float = math.inf
) -> list[float]:
    points = zip(run["curves"]["env_steps"], run["curves"][key], strict=True)
    return [value for steps, value in points if after < steps <= until]


def _solved(run: Record) -> float:
    points = zip(run["curves"]["env_steps"], run["curves"]["return_mean"], strict=True)
    return next((steps / 1000 for steps, score in points if score >= SOLVED), math.inf)
