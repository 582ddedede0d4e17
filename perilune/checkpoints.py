"""A checkpoint is immutable, checksummed parts, and a manifest that is written last."""

import hashlib
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import safetensors.numpy
from pydantic import BaseModel, Field, ValidationError

from perilune.ledger import Totals
from perilune.run_folder import RunFolder
from perilune_core.arrays import Arrays
from perilune_core.errors import BadInput, RunFailed
from perilune_core.files import names_in, read_whole
from perilune_core.reports import LearnerState
from perilune_core.weights import FORMAT_VERSION, Snapshot, check_format

KEPT = 2
# Every file of checkpoint 12 ends in .12.EXTENSION, so no name is ever used twice.
_NUMBERED = re.compile(r"[a-z0-9-]+\.(\d+)\.(json|safetensors)")


class Part(BaseModel):
    name: Annotated[str, Field(pattern=f"^{_NUMBERED.pattern}$")]
    sha256: str


class RowsPart(Part):
    first_id: int
    end_id: int


class SavedTable(BaseModel):
    state: dict[str, Any]  # a TableState of protos/replay.proto
    rows: list[RowsPart]  # consecutive
    priorities: list[Part]


class Manifest(BaseModel):
    format_version: int = FORMAT_VERSION
    settings: dict[str, Any]
    spaces: str
    totals: Totals
    starts: int = 1
    learner: Part
    learner_updates: int
    learner_env_steps: int
    unscored: list[Part]
    table: SavedTable

    def parts(self) -> list[Part]:
        return [self.learner, *self.unscored, *self.table.rows, *self.table.priorities]


class Damaged(RunFailed):
    """A file is not what its checksum says."""


class Checkpoints:
    def __init__(self, folder: RunFolder) -> None:
        self._folder, self._path = folder, folder.checkpoints / "last"
        self._number = 1 + max((number for _, number in self._files()), default=0)
        self._kept: list[tuple[str, Manifest]] = []

    @property
    def newest(self) -> Manifest | None:
        return self._kept[-1][1] if self._kept else None

    def put(self, label: str, data: bytes) -> Part:
        """Store a part of the next checkpoint."""
        name = f"{label}.{self._number}.safetensors"
        self._folder.write(self._path / name, data)
        return Part(name=name, sha256=hashlib.sha256(data).hexdigest())

    def commit(self, manifest: Manifest) -> None:
        name, body = f"manifest.{self._number}.json", manifest.model_dump_json(indent=1).encode()
        self._folder.write(self._path / name, _sealed(body))
        self._kept = [*self._kept, (name, manifest)][-KEPT:]

    def sweep(self) -> None:
        """Remove what no kept checkpoint needs, an unfinished one included."""
        self._number += 1
        needed = {name for name, _ in self._kept}
        needed |= {part.name for _, manifest in self._kept for part in manifest.parts()}
        # Manifests go first, so that none ever names a missing part.
        for path, _ in sorted(self._files(), key=lambda file: file[0].suffix):
            if path.name not in needed:
                self._folder.remove(path)
        for name in names_in(self._path):
            if name.endswith(".partial") and _NUMBERED.search(name):
                self._folder.remove(self._path / name)

    def open(self, say: Callable[[str], None]) -> Manifest | None:
        """Take the newest whole checkpoint, naming each damaged file met on the way.

        Checkpoints share their older rows. If damage to those spoils them all, take the newest
        with the rows that follow the damage.
        """
        manifests = [path for path, _ in reversed(self._files()) if path.suffix == ".json"]
        salvaged = []
        for path in manifests:
            try:
                manifest = self._read_manifest(path)
                for part in (manifest.learner, *manifest.unscored, *manifest.table.priorities):
                    self._read(part)
            except Damaged as damage:
                say(f"{damage}, so {path.name} is passed over")
                continue
            rows = self.sound_rows(manifest.table.rows, say)
            if rows == manifest.table.rows:
                self._kept = [(path.name, manifest)]
                return manifest
            manifest.table.rows = rows
            salvaged.append((path.name, manifest))
        if manifests and not salvaged:
            raise BadInput(f"every checkpoint in {self._path} is damaged: restore one from a copy")
        self._kept = salvaged[:1]
        return self.newest

    def sound_rows(self, rows: list[RowsPart], say: Callable[[str], None]) -> list[RowsPart]:
        """The parts that follow the last damaged one."""
        for index, part in reversed(list(enumerate(rows))):
            try:
                self._read(part)
            except Damaged as damage:
                say(f"{damage}, and holds rows {part.first_id:,} to {part.end_id:,}")
                return rows[index + 1 :]
        return rows

    def arrays(self, part: Part) -> Arrays:
        return safetensors.numpy.load(self._read(part))

    def learner_state(self, manifest: Manifest) -> LearnerState:
        arrays = self.arrays(manifest.learner)
        return LearnerState(manifest.learner_updates, manifest.learner_env_steps, arrays)

    def unscored(self, manifest: Manifest) -> list[Snapshot]:
        return [Snapshot.read(self._path / part.name) for part in manifest.unscored]

    def _read(self, part: Part) -> bytes:
        path = self._path / part.name
        try:
            data = read_whole(path)
        except FileNotFoundError as error:  # any other says nothing about the file
            raise Damaged(f"{path} is missing") from error
        if hashlib.sha256(data).hexdigest() != part.sha256:
            raise Damaged(f"{path} is damaged")
        return data

    def _read_manifest(self, path: Path) -> Manifest:
        data = read_whole(path)
        body = data.partition(b"\n")[2].removesuffix(b"}\n")
        if data != _sealed(body):
            raise Damaged(f"{path} is damaged")
        try:
            check_format(_Versioned.model_validate_json(body).format_version, path)
            return Manifest.model_validate_json(body)
        except ValidationError as error:
            raise Damaged(f"{path} is not a manifest") from error

    def _files(self) -> list[tuple[Path, int]]:
        matches = filter(None, map(_NUMBERED.fullmatch, names_in(self._path)))
        return sorted(((self._path / m[0], int(m[1])) for m in matches), key=lambda file: file[1])


class _Versioned(BaseModel):
    format_version: int


def _sealed(body: bytes) -> bytes:
    """Still JSON, with the checksum of the exact bytes of `body` on its first line."""
    checksum = hashlib.sha256(body).hexdigest().encode()
    return b'{"sha256": "%s", "checkpoint":\n%s}\n' % (checksum, body)
