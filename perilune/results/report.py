"""`perilune report`: reads runs, whatever state they are in, and writes their page."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

import gymnasium as gym
import numpy as np

from perilune import layers
from perilune.results import pages
from perilune.results.groups import RunView
from perilune.run_folder import RunFolder
from perilune_core.errors import BadInput
from perilune_core.files import Record, locate, names_in, read_json, read_whole, save_as

T = TypeVar("T")
_MARKS = ("config.yaml", "summary.json", "evaluations.jsonl")


def report(paths: Sequence[str], out: Path, threshold: float | None = None) -> list[str]:
    """Gives what was wrong with the runs, which the page says too."""
    if out.suffix.lower() not in (".html", ".htm"):
        raise BadInput(f"a report is an HTML file: give --out a name that ends in .html, not {out}")
    problems: list[str] = []
    save_as(out, rendered(paths, threshold, problems))
    return problems


def rendered(paths: Sequence[str], threshold: float | None, problems: list[str]) -> bytes:
    folders = list({each.location: each for path in paths for each in _runs_in(path)}.values())
    names = [folder.name for folder in folders]
    runs = [
        _read(
            each, each.name if names.count(each.name) == 1 else str(each.path), threshold, problems
        )
        for each in folders
    ]
    title = runs[0].name if len(runs) == 1 else f"{len(runs)} runs"
    return pages.page(title, pages.report_view(runs, problems), live=False)


def _runs_in(path: str) -> list[RunFolder]:
    """A run, or a folder of runs such as a sweep's."""
    root = locate(path)
    for folders in ([root], (root / name for name in sorted(names_in(root)))):
        if found := [each for each in folders if set(_MARKS).intersection(names_in(each))]:
            return list(map(RunFolder, found))
    raise BadInput(f"{path} is not a run folder, and holds none")


def _read(folder: RunFolder, name: str, threshold: float | None, problems: list[str]) -> RunView:
    def tried(read: Callable[[], T], instead: T) -> T:
        try:
            return read()
        except (BadInput, OSError) as error:
            problems.append(str(error))
            return instead

    settings: Record = tried(lambda: layers.flatten(layers.from_file(folder.config)), {})
    if not settings:
        problems.append(f"the settings of {name} are unknown")
    settings |= {"algorithm.name": str(settings.get("algorithm.name", "unknown"))}
    written = tried(lambda: read_whole(folder.evaluations, missing=b""), b"").count(b"\n")
    status: Record = tried(lambda: read_json(folder.summary), {})
    lines: list[Record] = tried(folder.read_evaluations, [])
    if status.get("status") == "running" and not (folder.is_live() or folder.other_holder()):
        status["status"] = "dead"
    if written > len(lines):
        problems.append(
            f"{written - len(lines)} damaged lines of {folder.evaluations} are left out"
        )
    elif not lines:
        problems.append(f"{name} has no evaluation yet")
    lines = [
        {k: v for k, v in e.items() if isinstance(v, int | float) and math.isfinite(v)}
        for e in lines
    ]
    spec = gym.registry.get(str(settings.get("env.id")))
    limits = (threshold, settings.get("stop_at_return"), spec and spec.reward_threshold)
    threshold = next((limit for limit in limits if isinstance(limit, int | float)), None)
    return RunView(name, settings, status, lines, tried(lambda: _samples(folder), {}), threshold)


def _samples(folder: RunFolder) -> Record:
    try:
        pairs = np.array(read_json(folder.q_samples).get("samples", []), float).reshape(-1, 2)
    except (ValueError, TypeError) as error:
        raise BadInput(f"{folder.q_samples} is damaged") from error
    return {"samples": pairs[np.isfinite(pairs).all(1)].tolist()}
