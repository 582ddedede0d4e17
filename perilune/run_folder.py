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
from typing import TYPE_CHECKING

from perilune.leases import FileLock, Lease
from perilune_core.errors import BadInput, RunFailed
from perilune_core.files import Record, locate, names_in, read_whole, remove, write_whole
from perilune_core.machine import state_folder

if TYPE_CHECKING:
    from perilune_core.weights import Snapshot

_IN_EVERY_EVALUATION = ("env_steps", "seconds", "return_mean")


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
        if not folder.config.exists():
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
            if self._lease:  # some stores take appending for overwriting
                if len(before := read_whole(path, missing=b"")) < limit:
                    path.write_bytes(before + data)
            elif not path.exists() or path.stat().st_size < limit:
                with path.open("ab") as file:
                    file.write(data)

    def remove(self, path: Path) -> None:
        with self._changing():
            remove(path)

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
        stems = (name.removesuffix(".safetensors") for name in names_in(self.snapshots))
        return sorted(int(stem) for stem in stems if stem.isdecimal())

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
        lines = []
        for line in read_whole(self.evaluations, missing=b"").splitlines():
            with contextlib.suppress(ValueError, TypeError, KeyError):
                record = json.loads(line)
                if all(math.isfinite(record[key]) for key in _IN_EVERY_EVALUATION):
                    lines.append(record)
        return lines
