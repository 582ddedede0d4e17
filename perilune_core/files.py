"""Files on a disk or in an object store, read and written whole."""

import contextlib
import json
import os
from pathlib import Path
from typing import Any, cast

from perilune_core.errors import BadInput

Record = dict[str, Any]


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


def names_in(folder: Path) -> list[str]:
    """Empty only if it is so, or missing. A store's `glob` also hides a listing that failed."""
    store: Any = getattr(folder, "fs", None)
    try:
        paths = store.ls(cast(Any, folder).path, detail=False) if store else os.listdir(folder)
    except (FileNotFoundError, NotADirectoryError):
        return []
    return [path.rpartition("/")[2] for path in paths]


def read_whole(path: Path, missing: bytes | None = None) -> bytes:
    """In one request. A store's `read_bytes` makes two, and fails if a write falls between them."""
    store: Any = getattr(path, "fs", None)
    try:
        return store.cat_file(cast(Any, path).path) if store else path.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        if missing is None:
            raise
        return missing


def remove(path: Path) -> None:
    """A store's `unlink` takes the path for a pattern, which may match another run's files."""
    if store := getattr(path, "fs", None):
        store.rm_file(cast(Any, path).path)
    else:
        path.unlink()


def read_json(path: Path) -> Record:
    try:
        record: Record = json.loads(read_whole(path, missing=b"{}"))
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
