"""A run's folder. Only its supervisor writes there, and every file is replaced whole."""

import contextlib
import hashlib
import json
import math
import os
import socket
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from perilune.leases import FileLock, Lease
from perilune_core.errors import BadInput, RunFailed
from perilune_core.machine import state_folder

if TYPE_CHECKING:
    from perilune_core.weights import Snapshot

Record = dict[str, Any]
_IN_EVERY_EVALUATION = ("env_steps", "seconds", "return_mean")


def locate(path: str | os.PathLike[str]) -> Path:
    """A path on disk, or one with the same methods for an fsspec URL."""
    text = str(path).removeprefix("file://")
    if "://" not in text:
        return Path(text).expanduser()
    from upath import UPath

    try:
        located = UPath(text.rstrip("/"), use_listings_cache=False)
        located.fs.exists(located.path)
        with contextlib.suppress(FileNotFoundError):
            located.fs.ls(located.path)  # `exists` takes some refusals for absence
    except ImportError as error:
        raise BadInput(f"{text} needs a package, for S3 the `s3` extra: {error}") from error
    except Exception as error:  # each store's library has its own
        raise BadInput(f"cannot reach {text}: {error}. Check the URL and credentials.") from error
    return cast(Path, located)


class RunFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = locate(path)
        self.config = self.path / "config.yaml"
        self.summary = self.path / "summary.json"
        self.evaluations = self.path / "evaluations.jsonl"
        self.q_samples = self.path / "q_samples.json"
        self.faults = self.path / "faults.log"
        self.checkpoints = self.path / "checkpoints"
        self.snapshots = self.checkpoints / "snapshots"
        self._lease = Lease(self.path) if "://" in str(self.path) else None
        self.location = str(self.path if self._lease else self.path.resolve())
        self.name = self.location.rpartition("/")[2]
        # A bucket's readers must not get the tokens, so those stay on the supervisor's disk.
        digest = hashlib.sha256(self.location.encode()).hexdigest()[:16]
        private = state_folder() / "runs" / digest if self._lease else self.path
        self.tokens, self.addresses = private / "tokens.json", private / "addresses.json"
        self._lock = FileLock(private)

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
        """Keep every other supervisor out."""
        with self._lock.held(new and not self._lease), contextlib.ExitStack() as stack:
            try:
                if self._lease:
                    stack.enter_context(self._lease.held())
            except OSError as error:
                raise BadInput(f"cannot write to {self.path}: {error}") from error
            yield

    def is_live(self) -> bool:
        """Whether a supervisor on this machine holds it."""
        return self._lock.is_held()

    def other_holder(self) -> str | None:
        """The machine of a supervisor that holds it from elsewhere."""
        holder = self._lease.holder() if self._lease else None
        return None if holder == socket.gethostname() else holder

    def write(self, path: Path, data: bytes) -> None:
        with self._changing():
            if self._lease:
                path.write_bytes(data)  # an object appears whole or not at all
            else:
                write_whole(path, data)

    def append(self, path: Path, data: bytes, limit: float = float("inf")) -> None:
        with self._changing():
            if not path.exists() or path.stat().st_size < limit:
                with path.open("ab") as file:
                    file.write(data)

    def remove(self, path: Path) -> None:
        with self._changing():
            path.unlink()

    @contextlib.contextmanager
    def _changing(self) -> Iterator[None]:
        try:
            if self._lease:
                self._lease.confirm()
            yield
        except (OSError, RunFailed):
            raise
        except Exception as error:  # each store's library has its own
            raise OSError(f"cannot write to {self.path}: {error}") from error

    def policy_path(self, checkpoint: str) -> Path:
        """Of `best`, of `last`, or of the snapshot at a step."""
        if checkpoint in ("best", "last"):
            return self.checkpoints / checkpoint / "policy.safetensors"
        return self.snapshots / f"{checkpoint}.safetensors"

    def read_policy(self, checkpoint: str) -> "Snapshot":
        from perilune_core.weights import Snapshot  # NumPy, which `status` does without

        if checkpoint not in ("best", "last"):
            checkpoint = checkpoint.replace(",", "").replace("_", "")
            if checkpoint not in (steps := list(map(str, self.snapshot_steps()))):
                raise BadInput(
                    f"{self.path} has no such policy: choose {', '.join(['best', 'last', *steps])}"
                )
        if not self.policy_path(checkpoint).exists():
            raise BadInput(f"{self.path} has no {checkpoint} policy yet: let it train for longer")
        return Snapshot.read(self.policy_path(checkpoint))

    def snapshot_steps(self) -> list[int]:
        paths = self.snapshots.glob("*.safetensors")
        return sorted(int(path.stem) for path in paths if path.stem.isdigit())

    def rivals(self, env_steps: int) -> list["Snapshot"]:
        """Earlier snapshots with a rating, and their evaluations: the newest and the middle one."""
        rated = {line["env_steps"]: line for line in self.read_evaluations() if "elo" in line}
        earlier = [steps for steps in self.snapshot_steps() if steps in rated and steps < env_steps]
        chosen = sorted({earlier[-1], earlier[(len(earlier) - 1) // 2]}) if earlier else []
        rivals = []
        for steps in chosen:
            with contextlib.suppress(BadInput):  # a damaged one is no reason to stop
                rivals.append(replace(self.read_policy(str(steps)), evaluation=rated[steps]))
        return rivals

    def read_evaluations(self) -> list[Record]:
        """A line that is damaged, as by a crash in the middle of it, is left out."""
        text = self.evaluations.read_bytes() if self.evaluations.exists() else b""
        lines = []
        for line in text.splitlines():
            with contextlib.suppress(ValueError, TypeError, KeyError):
                record = json.loads(line)
                if all(math.isfinite(record[key]) for key in _IN_EVERY_EVALUATION):
                    lines.append(record)
        return lines


def read_json(path: Path) -> Record:
    try:
        record: Record = json.loads(path.read_bytes()) if path.exists() else {}
    except (OSError, ValueError) as error:
        raise BadInput(f"{path} is damaged: {error}") from error
    if not isinstance(record, dict):
        raise BadInput(f"{path} is damaged: it is not a JSON object")
    return record


def save_as(path: Path, data: bytes) -> None:
    """For a file that a user has asked for."""
    try:
        write_whole(path, data)
    except OSError as error:
        raise BadInput(f"cannot write {path}: {error.strerror}") from error


def as_json(record: Record) -> bytes:
    return json.dumps(record, indent=2).encode() + b"\n"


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
