"""`perilune sweep`: a run for each seed and each point of a grid, as many at once as fit."""

import contextlib
import hashlib
import itertools
import math
import re
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from perilune import config, layers
from perilune.launch import Session
from perilune.layers import Layer
from perilune.results.report import rendered
from perilune.run_folder import RunFolder
from perilune.runtimes.cluster import runs_that_fit
from perilune.stopping import StopRequests
from perilune_core import machine
from perilune_core.errors import BadInput, RunFailed
from perilune_core.files import read_json
from perilune_core.settings import RunSettings
from perilune_core.spaces import Spaces
from replay_server.memory import needed_bytes, usable_bytes

MAX_RUNS = 1000
# Ray, torch and a run's other processes, and each worker.
_RUN_BYTES, _WORKER_BYTES = 1.5e9, 2e8
# A run that is resumed may differ from its plan in these.
_MAY_CHANGE = ("steps", "workers.count", "workers.auto")


@dataclass(eq=False)
class _Cell:
    folder: RunFolder
    settings: RunSettings
    spaces: Spaces
    process: subprocess.Popen[bytes] | None = None

    @property
    def is_finished(self) -> bool:
        with contextlib.suppress(BadInput):  # a damaged run fails by itself, when it is resumed
            summary, target = read_json(self.folder.summary), self.settings.stop_at_return
            if summary.get("status") == "finished":
                reached = target is not None and summary["best_return"] >= target
                return reached or summary["total_steps"] >= self.settings.steps
        return False


def points(grid: list[str], seeds: str) -> dict[str, Layer]:
    """Each run's name and what sets it apart. Seeds vary slowest, so results soon span the grid."""
    axes = {"seed": _seeds(seeds)}
    for axis in grid:
        key, equals, text = (part.strip() for part in axis.partition("="))
        if not (key and equals and text) or key in axes:
            raise BadInput(
                f"--grid {axis}: write KEY=A,B,... once for each key, and give seeds with --seeds"
            )
        axes[key] = layers.parse(f"[{text}]", f"--grid {key}")
    if (count := math.prod(map(len, axes.values()))) > MAX_RUNS:
        raise BadInput(f"that is {count:,} runs, and a sweep holds {MAX_RUNS:,} at most")
    found = {}
    for values in itertools.product(*axes.values()):
        point = dict(zip(axes, values, strict=True))
        words = [f"{key.removeprefix('algorithm.')}={value}" for key, value in point.items()]
        name = ",".join([*words[1:], words[0]])
        if (safe := re.sub(r"[^\w.=,-]+", "_", name)[-100:]) != name:
            safe += "-" + hashlib.sha256(name.encode()).hexdigest()[:6]
        found[safe] = layers.from_keys(point)
    return found


def sweep(
    preset: str | None,
    given: list[Layer],
    named: dict[str, Layer],
    out: str,
    parallel: int | None,
    session: Session,
) -> None:
    """Every run's settings are checked before the first starts."""
    home = RunFolder(out)
    if home.config.exists() or any(path.is_file() for path in (home.path, *home.path.parents)):
        raise BadInput(f"{out} is not a folder for a sweep: choose another --out")
    cells = [
        _Cell(RunFolder(home.path / name), *config.resolve(preset, *given, point))
        for name, point in named.items()
    ]
    for cell in cells:
        _require_same(cell)
    waiting = [cell for cell in cells if not cell.is_finished]
    parallel = parallel or _room(cells, session)
    print(f"{len(cells)} runs, {len(waiting)} to go, {parallel} at once, in {out}", flush=True)
    stop = StopRequests()
    with stop.on_signals(), tempfile.TemporaryDirectory() as scratch:
        failed = _run_all(waiting, parallel, session, stop, Path(scratch))
    if any(cell.folder.config.exists() for cell in cells):
        home.write(home.path / "report.html", rendered([out], None, []))
        print(f"report   {home.path / 'report.html'}")
    if failed:
        raise RunFailed(f"{failed} of {len(cells)} runs failed. The same command tries them again.")
    if not all(cell.is_finished for cell in cells):
        print("stopped. The same command goes on from here.")


def _run_all(
    waiting: list[_Cell], parallel: int, session: Session, stop: StopRequests, scratch: Path
) -> int:
    """Gives the number that failed."""
    running: list[_Cell] = []
    failed = stops = 0
    while running or (waiting and not stop.count()):
        # A sweep that was killed leaves its runs going. Those are waited for.
        free = [cell for cell in waiting if not cell.folder.is_live()]
        busy = len(running) + len(waiting) - len(free)
        waiting = [cell for cell in waiting if cell not in free[:1] or not cell.is_finished]
        if free and free[0] in waiting and busy < parallel and not stop.count():
            waiting.remove(free[0])
            running.append(_started(free[0], session, scratch))
        asked = stop.count()
        for cell in list(running):
            assert cell.process
            if asked > stops:
                cell.process.send_signal(signal.SIGINT if stops else signal.SIGTERM)
            if (status := cell.process.poll()) is not None:
                running.remove(cell)
                failed += (broke := status > 0 or (status < 0 and not stop.count()))
                print(f"{cell.folder.name}: {_ending(cell, broke, scratch)}", flush=True)
        stops = asked
        time.sleep(0.2)
    return failed


def _started(cell: _Cell, session: Session, scratch: Path) -> _Cell:
    folder, plan = cell.folder, config.to_yaml(cell.settings).encode()
    if folder.path.exists() and any(folder.path.iterdir()):
        if not folder.config.exists():  # it was killed as it began
            folder.write(folder.config, plan)
        # Its code is what this command names, so it is trusted.
        workers = "auto" if cell.settings.workers.auto else cell.settings.workers.count
        changes = [f"--steps={cell.settings.steps}", f"--workers={workers}"]
        arguments = ["resume", "--trust", *changes, "--", folder.location]
    else:
        (file := scratch / f"{folder.name}.yaml").write_bytes(plan)
        arguments = ["train", "--out", folder.location, str(file)]
    where = ["--address", session.address] if session.address else []
    arguments[1:1] = where + ["--local"] * session.local
    with (scratch / f"{folder.name}.log").open("wb") as log:
        cell.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "perilune", *arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=log,
            start_new_session=True,
        )
    return cell


def _ending(cell: _Cell, failed: bool, scratch: Path) -> str:
    if failed:
        said = (scratch / f"{cell.folder.name}.log").read_text(errors="replace").strip()
        return f"failed\n{said[-2000:] or 'it was killed'}"
    summary = read_json(cell.folder.summary)
    best = (
        "" if summary.get("best_return") is None else f", best return {summary['best_return']:.1f}"
    )
    return f"{summary.get('status', 'stopped')} at {summary.get('env_steps', 0):,} steps{best}"


def _require_same(cell: _Cell) -> None:
    stored = {}
    with contextlib.suppress(BadInput):  # it is new, or damaged
        stored = layers.flatten(layers.from_file(cell.folder.config))
    if stored:
        planned = layers.flatten(layers.parse(config.to_yaml(cell.settings), "the settings"))
        for key in sorted((stored.keys() | planned.keys()) - set(_MAY_CHANGE)):
            if stored.get(key) != planned.get(key):
                raise BadInput(
                    f"{cell.folder.path} has {key}={stored.get(key)}, and not {planned.get(key)}: "
                    "repeat that sweep's command, or choose another --out"
                )


def _room(cells: list[_Cell], session: Session) -> int:
    """A run's learner and its first worker mostly take turns, so they count as one core."""
    workers = 1 if session.local else max(1, *(cell.settings.workers.count for cell in cells))
    table = max(
        needed_bytes(s.algorithm.columns(spaces), min(s.replay.capacity, s.steps), True)
        * (not s.algorithm.rounds())
        for s, spaces in ((cell.settings, cell.spaces) for cell in cells)
    )
    if session.joins_cluster:
        takes_gpu = any(cell.settings.learner.device != "cpu" for cell in cells)
        by_cores, each = runs_that_fit(session.address, workers, takes_gpu), _RUN_BYTES + table
    else:
        by_cores, each = machine.cores() // workers, _RUN_BYTES + table + workers * _WORKER_BYTES
    return max(1, min(by_cores, int(usable_bytes() / each)))


def _seeds(text: str) -> list[int]:
    """A count, or a list such as 1,2,5-7."""
    text = text.replace(" ", "")
    if re.fullmatch(r"\d{1,9}", text) and 0 < int(text) <= MAX_RUNS:
        return list(range(int(text)))
    spans = [re.fullmatch(r"(\d{1,18})(?:-(\d{1,18}))?", part) for part in text.split(",") if part]
    ranges = [range(int(span[1]), int(span[2] or span[1]) + 1) for span in spans if span]
    if (
        text.isdigit()
        or len(ranges) < max(1, len(spans))
        or not all(0 < len(r) <= MAX_RUNS for r in ranges)
    ):
        raise BadInput(f"--seeds {text}: give a count up to {MAX_RUNS:,}, or a list as in 1,2,5-7")
    return sorted({seed for each in ranges for seed in each})
