"""Running Perilune as a user does, and the peers in environments of their own."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from perilune import control
from perilune.run_folder import RunFolder
from perilune_core.files import Record, read_json

ROOT = Path(__file__).parent.parent
WORLDS = ROOT / "benchmarks" / "worlds.py"
PERILUNE = [sys.executable, "-m", "perilune"]
HAS_GPU = shutil.which("nvidia-smi") is not None
NAMES = {"stable_baselines3": "Stable-Baselines3", "sbx": "SBX"}
# No setting was chosen on these.
SEEDS = (101, 102, 103, 104, 105)


class Table(NamedTuple):
    rows: list[list[Any]]  # the first is the heading
    raw: Any
    outcome: str = ""


class Run:
    def __init__(self, path: Path, arguments: str) -> None:
        self.folder = RunFolder(path)
        self._start("train", "--out", str(path), *arguments.split())

    def resume(self, arguments: str) -> None:
        self.process.wait()
        self._start("resume", str(self.folder.path), *arguments.split())

    def _start(self, *arguments: str) -> None:
        self._began = time.perf_counter()
        private = os.environ | {"XDG_STATE_HOME": str(self.folder.path.parent)}
        command = [*PERILUNE, *arguments]
        self.process = subprocess.Popen(command, stdout=subprocess.DEVNULL, env=private)

    def finish(self) -> Record:
        """The summary, with `command_seconds` from the start of the process to its end."""
        if self.process.wait():
            raise RuntimeError(f"{self.process.args!r} failed")
        return read_json(self.folder.summary) | {
            "command_seconds": time.perf_counter() - self._began
        }

    def held_out(self, checkpoint: str, episodes: int = 50) -> Record:
        return evaluate(self.folder, "--checkpoint", checkpoint, "--episodes", str(episodes))


def evaluate(folder: RunFolder, *options: str) -> Any:
    return output_of([*PERILUNE, "eval", str(folder.path), *options, "--json"])


@contextlib.contextmanager
def train(arguments: str) -> Iterator[Run]:
    with tempfile.TemporaryDirectory() as folder:
        run = Run(Path(folder, "run"), arguments)
        try:
            yield run
        finally:
            run.process.terminate()
            run.process.wait()


def wait_until(run: Run, condition: Callable[[Record], object], seconds: float = 600) -> Record:
    deadline = time.monotonic() + seconds
    while run.process.poll() is None and time.monotonic() < deadline:
        status = control.status(run.folder)
        if status["status"] == "running" and condition(status):
            return status
        time.sleep(0.1)
    raise RuntimeError("the run ended, or did not get there in time")


def steps_per_second(run: Run, seconds: float) -> float:
    """From one change of the count to another, since it moves in chunks."""

    def next_change() -> tuple[int, float]:
        before = control.status(run.folder)["env_steps"]
        status = wait_until(run, lambda status: status["env_steps"] > before)
        return status["env_steps"], status["seconds"]

    first = next_change()
    time.sleep(seconds)
    last = next_change()
    return (last[0] - first[0]) / (last[1] - first[1])


def peer(script: str, *arguments: object, prefix: tuple[str, ...] = ()) -> Any:
    """Run a script of benchmarks/peers, first installing its requirements if need be."""
    folder, environment = ROOT / "benchmarks" / "peers", ROOT / f".venv-{script}"
    python = str(environment / "bin" / "python")
    if not (environment / "installed").exists():
        subprocess.run([sys.executable, "-m", "venv", environment], check=True)
        subprocess.run(
            [python, "-m", "pip", "install", "-qr", folder / f"{script}.txt"], check=True
        )
        if script == "trainers" and HAS_GPU:  # PyPI's plain JAX would leave SBX on the CPU
            subprocess.run([python, "-m", "pip", "install", "-q", "jax[cuda12]"], check=True)
        (environment / "installed").touch()
    return output_of([*prefix, python, str(folder / f"{script}.py"), *map(str, arguments)])


def output_of(command: list[str]) -> Any:
    result = json.loads(subprocess.check_output(command).splitlines()[-1])
    print(*command[-6:], "->", result, file=sys.stderr, flush=True)
    return result


def listed(values: list[float], digits: int = 0) -> str:
    return ", ".join(f"{value:.{digits}f}" for value in values)
