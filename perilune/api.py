"""`train` and `resume` for Python programs and notebooks."""

import os
import signal
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from threadpoolctl import threadpool_limits

from perilune import launch, layers, load_policy
from perilune.config import resolve
from perilune.launch import Session
from perilune.layers import Layer
from perilune.resuming import resume as resume_folder
from perilune.run_folder import RunFolder
from perilune_core import user_code
from perilune_core.errors import BadInput
from perilune_core.files import Record, read_json
from perilune_core.policy import Policy

Code = str | Callable[..., Any]
Location = str | os.PathLike[str]


@dataclass(frozen=True)
class Run:
    """A run that has ended. `summary` and `evaluations` are those of its folder."""

    path: Path
    summary: Record
    evaluations: list[Record]
    _encoder: Code | None = None

    @property
    def status(self) -> str:
        return self.summary["status"]

    def policy(self, checkpoint: Literal["best", "last"] | int = "best") -> Policy:
        return load_policy(self.path, checkpoint, self._encoder)

    def __repr__(self) -> str:
        steps, best = self.summary["env_steps"], self.summary["best_return"]
        return f"<Run {self.path}: {self.status} at {steps:,} steps, best return {best}>"


def train(
    config: Location | None = None,
    *,
    preset: str | None = None,
    env: Code | None = None,
    algorithm: Code | None = None,
    steps: float | None = None,
    workers: int | Literal["auto"] | None = None,
    seed: int | None = None,
    device: Literal["auto", "cpu", "cuda"] | None = None,
    out: Location | None = None,
    stop_at_return: float | None = None,
    metrics_port: int | None = None,
    address: str | None = None,
    local: bool = False,
    settings: Mapping[str, Any] | None = None,
    on_evaluation: Callable[[Record], object] | None = None,
    quiet: bool = False,
) -> Run:
    """As `perilune train`, with `settings` for --set. Classes and functions stand for their names.

    `on_evaluation` gets each line of evaluations.jsonl, and stops the run by returning True.
    Inside a Ray session the run uses that Ray, and leaves it running.
    """
    session = Session(local, address, time.monotonic(), on_evaluation, quiet)
    flags = {"env": env, "algorithm": algorithm, "steps": steps, "workers": workers, "seed": seed}
    more = {"stop_at_return": stop_at_return, "device": device, "metrics_port": metrics_port}
    file = layers.from_file(Path(config)) if config else {}
    resolved, spaces = resolve(preset, file, _changes(flags | more, settings))
    folder = RunFolder(out or launch.default_folder(resolved))
    with threadpool_limits():  # a local run changes them
        return _ended(folder, launch.train(resolved, spaces, folder, session))


def resume(
    run: Location | Run,
    *,
    env: Code | None = None,
    algorithm: Code | None = None,
    steps: float | None = None,
    workers: int | Literal["auto"] | None = None,
    address: str | None = None,
    local: bool = False,
    trust: bool = False,
    settings: Mapping[str, Any] | None = None,
    on_evaluation: Callable[[Record], object] | None = None,
    quiet: bool = False,
) -> Run:
    """As `perilune resume`. What was given as a class or a function must be given again."""
    session = Session(local, address, time.monotonic(), on_evaluation, quiet)
    flags = {"env": env, "algorithm": algorithm, "steps": steps, "workers": workers}
    folder = RunFolder.existing(run.path if isinstance(run, Run) else run)
    with threadpool_limits():
        return _ended(folder, resume_folder(folder, _changes(flags, settings), trust, session))


def _ended(folder: RunFolder, ending: launch.Ending) -> Run:
    if ending.signal:  # the run is saved, so the signal may now do what it would have done
        signal.raise_signal(ending.signal)
    name = ending.settings.algorithm.encoder
    encoder = user_code.load(name) if name else None
    return Run(folder.path, read_json(folder.summary), folder.read_evaluations(), encoder)


def _changes(flags: dict[str, Any], settings: Mapping[str, Any] | None) -> Layer:
    if hasattr(env := flags["env"], "step") and not isinstance(env, type):
        raise BadInput("every worker makes its own environment: give a function that returns one")
    user_code.start_afresh()
    names: dict[str, Any] = {}
    given = layers.from_flags(_named(flags, names))
    return layers.merge(given, layers.from_keys(_named(settings or {}, names)))


def _named(value: Any, names: dict[str, Any]) -> Any:
    """The same plain data, with a name in place of each class or function."""
    if isinstance(value, Mapping):
        return {
            k: v if "kwargs" in str(k).split(".") else _named(v, names) for k, v in value.items()
        }
    if isinstance(value, Sequence) and not isinstance(value, str):
        return [_named(item, names) for item in value]
    if not callable(value):
        return os.fspath(value) if isinstance(value, os.PathLike) else value
    name = getattr(value, "__name__", type(value).__name__).strip("<>")
    while names.setdefault(name, value) is not value:
        name += "_"
    return user_code.lend(name, value)
