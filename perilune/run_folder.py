"""A run's folder. Only its supervisor writes there, and every file is replaced whole."""

import contextlib
import fcntl
import json
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from perilune_core.errors import BadInput

if TYPE_CHECKING:
    from perilune_core.weights import Snapshot

Record = dict[str, Any]


class RunFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        self.config = self.path / "config.yaml"
        self.summary = self.path / "summary.json"
        self.evaluations = self.path / "evaluations.jsonl"
        self.faults = self.path / "faults.log"
        self.tokens = self.path / "tokens.json"
        self.addresses = self.path / "addresses.json"
        self.checkpoints = self.path / "checkpoints"
        self.snapshots = self.checkpoints / "snapshots"
        self._lock = self.path / ".lock"

    @classmethod
    def existing(cls, path: str | os.PathLike[str]) -> "RunFolder":
        folder = cls(path)
        if not folder.config.is_file():
            raise BadInput(f"{path} is not a run folder: give the folder that `train` printed")
        return folder

    def require_unused(self) -> None:
        if self.path.exists() and (not self.path.is_dir() or any(self.path.iterdir())):
            raise BadInput(
                f"{self.path} already exists: choose another --out, "
                f"or go on with it by `perilune resume {self.path}`"
            )

    @contextlib.contextmanager
    def held(self, new: bool) -> Iterator[None]:
        """Keep every other supervisor out. The system lets go when this process dies."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock = self._lock.open("x" if new else "a")
        except OSError as error:
            raise BadInput(f"cannot use {self.path} as a run folder: {error.strerror}") from error
        with lock:
            for _ in range(5):  # `is_live` holds it for a moment
                with contextlib.suppress(BlockingIOError):
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                time.sleep(0.02)
            else:
                raise BadInput(f"{self.path} is in use by a live run: `perilune stop` it first")
            yield

    def is_live(self) -> bool:
        try:
            with self._lock.open() as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except FileNotFoundError:
            pass
        return False

    def policy_path(self, checkpoint: str) -> Path:
        return self.checkpoints / checkpoint / "policy.safetensors"

    def read_policy(self, checkpoint: str) -> "Snapshot":
        from perilune_core.weights import Snapshot  # NumPy, which `status` does without

        if not self.policy_path(checkpoint).exists():
            raise BadInput(f"{self.path} has no {checkpoint} policy yet: let it train for longer")
        return Snapshot.read(self.policy_path(checkpoint))

    def read_evaluations(self) -> list[Record]:
        """A line that a crash cut off is left out."""
        text = self.evaluations.read_bytes() if self.evaluations.exists() else b""
        lines = []
        for line in text.splitlines():
            with contextlib.suppress(ValueError):
                lines.append(json.loads(line))
        return lines


def read_json(path: Path) -> Record:
    try:
        record: Record = json.loads(path.read_bytes()) if path.exists() else {}
    except (OSError, ValueError) as error:
        raise BadInput(f"{path} is damaged: {error}") from error
    return record


def write_json(path: Path, record: Record) -> None:
    write_whole(path, json.dumps(record, indent=2).encode() + b"\n")


def write_whole(path: Path, data: bytes) -> None:
    """After a crash or a power cut the file is either as it was or all of `data`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
