"""The time and peak memory of every command and Python function, on a small and a large input."""

import contextlib
import os
import shlex
import subprocess
import sys
import tempfile
import threading
from collections import defaultdict
from pathlib import Path

import numpy as np
import psutil

from benchmarks.data_plane import SPACES
from benchmarks.harness import PERILUNE, WORLDS, Table, train, wait_until

_QUICK = "--set evaluation.episodes=2"
_PIXELS = f"--env {WORLDS}:Pixels"
_WIDE = f"--env {WORLDS}:Wide --set algorithm.hidden=[256,256]"
_TEN_MILLION = "--set replay.prefill=steps.npz --set replay.capacity=10000000"
_TINY = f"--local --env Pendulum-v1 --steps 6000 {_QUICK}"
_GAME = "--algorithm alphazero --local --steps 1 --set evaluation.episodes=0"
_LOOK_SECONDS = 0.5
# A child's peak begins at its parent's size, so the parent is a small process.
_TIMER = """
import resource, subprocess, sys, time
began = time.perf_counter()
subprocess.run(sys.argv[1:], stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, check=True)
print(time.perf_counter() - began, 1024 * resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""

# The command, its input in words, and its arguments. Later ones use the runs of earlier ones.
COMMANDS = [
    ("`--help`", "", "--help"),
    ("`presets`", "one", "presets fast"),
    ("`check`", "lander", "check LunarLanderContinuous-v3"),
    ("`check`", "images", f"check {WORLDS}:Pixels"),
    ("`train`", "lander, 10,000 steps", f"train --out lander --steps 10000 {_QUICK}"),
    ("`train`", "376 values, 7,000 steps", f"train --out wide --steps 7000 {_WIDE} {_QUICK}"),
    ("`train`", "images, 2,000 steps", f"train --out images --steps 2000 {_PIXELS} {_QUICK}"),
    ("`train`", "10 million stored rows", f"train --out big --steps 6000 {_TEN_MILLION} {_QUICK}"),
    ("`resume`", "lander, 100 steps", "resume lander --steps 10100"),
    ("`resume`", "10 million rows", "resume big --steps 6100"),
    ("`eval`", "lander", "eval lander"),
    ("`eval`", "images", "eval images --trust"),
    ("`export`", "lander, ONNX", "export lander lander.onnx"),
    ("`export`", "images, ONNX", "export images images.onnx"),
    ("`video`", "a 5 s GIF", "video lander a.gif --seconds 5"),
    ("`video`", "2 runs, 1080p, 5 s", "video lander big a.mp4 --seconds 5 --size 1920x1080"),
    ("`sweep`", "2 runs of 6,000 steps", f"sweep --out two --seeds 2 {_TINY}"),
    ("`sweep`", "20 such runs", f"sweep --out twenty --seeds 20 {_TINY}"),
    ("", "", f"train --out small-board --env tic_tac_toe {_GAME}"),
    ("", "", f"train --out go --env go(board_size=9) {_GAME}"),
    ("`play`", "tic-tac-toe, one move", "play small-board --second"),
    ("`play`", "9 x 9 Go, one move", "play go --second"),
]
_TRAIN = "perilune.train(local=True, quiet=True, settings={'evaluation.episodes': 2}, "
_ACT = "import numpy; act = perilune.load_policy({!r}).act; act(numpy.zeros({}, {!r}))"
FUNCTIONS = [
    ("`train()`", "lander, 10,000 steps, local", f"{_TRAIN}out='a', steps=10_000)"),
    (
        "`train()`",
        "images, 2,000 steps, local",
        f"{_TRAIN}out='b', steps=2000, env='{WORLDS}:Pixels')",
    ),
    ("`resume()`", "lander, 100 steps", "perilune.resume('a', steps=10_100, local=True)"),
    ("`resume()`", "10 million rows", "perilune.resume('big', steps=6200, local=True)"),
    ("`load_policy()`, `act`", "one lander observation", _ACT.format("a", (8,), "float32")),
    ("`load_policy()`, `act`", "1,000 images", _ACT.format("b", (1000, 84, 84, 4), "uint8")),
]


def commands() -> Table:
    raw: dict[str, dict[str, tuple[float, float]]] = defaultdict(dict)
    with tempfile.TemporaryDirectory() as folder:
        _store_steps(Path(folder, "steps.npz"), 10_000_000)
        for name, given, arguments in COMMANDS:
            raw[name][given] = _measured([*PERILUNE, *shlex.split(arguments)], folder)
        for name, given, code in FUNCTIONS:
            raw[name][given] = _measured([sys.executable, "-c", f"import perilune; {code}"], folder)
        for workers in (2, 32):
            with train(f"--env {WORLDS}:Waiting --steps 1e9 {_QUICK}") as run:
                wait_until(run, lambda status: status["env_steps"])
                for name, *more in (("scale", str(workers)), ("status",), ("stop",)):
                    command = [*PERILUNE, name, str(run.folder.path), *more]
                    raw[f"`{name}`"][f"{workers} workers"] = _measured(command, folder)
    del raw[""]
    rows = [["", "Input", "Seconds", "Peak MB"]]
    for name, inputs in raw.items():
        for index, (given, (seconds, size)) in enumerate(inputs.items()):
            rows.append(["" if index else name, given, f"{seconds:.2f}", f"{size / 1e6:,.0f}"])
    return Table(rows, raw)


def _store_steps(path: Path, count: int) -> None:
    rng, (size,) = np.random.default_rng(0), SPACES.layout.vector.shape
    np.savez(
        path,
        observations=rng.random((count, size), np.float32),
        next_observations=rng.random((count, size), np.float32),
        actions=rng.random((count, SPACES.actions.size), np.float32),
        rewards=rng.random(count, np.float32),
        terminations=rng.random(count) < 0.01,
    )


def _measured(command: list[str], folder: str) -> tuple[float, float]:
    """Seconds, and the peak bytes of it and its children, with shared pages counted once."""
    private = os.environ | {"XDG_STATE_HOME": f"{folder}/state"}
    ended, peaks = threading.Event(), [0]
    timed = [sys.executable, "-S", "-c", _TIMER, *command]
    process = subprocess.Popen(timed, cwd=folder, env=private, stdout=subprocess.PIPE)

    def watch() -> None:
        while not ended.wait(_LOOK_SECONDS):
            with contextlib.suppress(psutil.NoSuchProcess):
                family = psutil.Process(process.pid).children(recursive=True)
                peaks.append(sum(each.memory_full_info().pss for each in family))

    threading.Thread(target=watch).start()
    said = process.communicate()[0]
    ended.set()
    if process.returncode:
        raise RuntimeError(f"{command} failed")
    seconds, largest = map(float, said.split())
    print(*command[-8:], f"{seconds:.2f} s", file=sys.stderr, flush=True)
    return seconds, max(*peaks, largest)
