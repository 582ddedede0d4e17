"""Finds what a user names as `path/to/file.py:name` or `module:name`, or gives from Python."""

import importlib
import importlib.util
import os
import pickle
import sys
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from perilune_core.errors import BadInput

# On another node, the user's files are under this folder, at their own absolute paths.
_root = Path("/")
LENT = "<python>"
# Classes and functions given from Python. Other processes get them pickled, and load them on use.
_lent: dict[str, Any] = {}


def lend(name: str, value: Any) -> str:
    _lent[name] = value
    return f"{LENT}:{name}"


def start_afresh() -> None:
    """For each call from Python: a file may have been edited, or a name bound anew."""
    _lent.clear()
    _import_file.cache_clear()


def names_object(reference: str) -> bool:
    """Whether what follows the colon is a Python name, as it is not in `module:Id`."""
    source = reference.rpartition(":")[0]
    return source == LENT or source.endswith(".py")


def relocate(root: Path, working_folder: str, import_paths: list[str]) -> None:
    global _root
    _root = root
    _here(working_folder).mkdir(parents=True, exist_ok=True)
    os.chdir(_here(working_folder))
    sys.path += [path for path in map(str, map(_here, import_paths)) if path not in sys.path]


def file_of(reference: str) -> Path | None:
    source = reference.rpartition(":")[0]
    return Path(source).expanduser().resolve() if source.endswith(".py") else None


def absolute(reference: str) -> str:
    """The same reference, valid from any working directory."""
    file = file_of(reference)
    return f"{file}:{reference.rpartition(':')[2]}" if file else reference


def load(reference: str) -> Any:
    source, _, name = reference.rpartition(":")
    if source != LENT:
        return getattr(import_source(source), name)
    if name not in _lent:
        raise BadInput(
            f"{name} was given from Python: give it again, or name it as path/to/file.py:name"
        )
    if isinstance(_lent[name], bytes):
        _lent[name] = pickle.loads(_lent[name])
    return _lent[name]


def import_source(source: str) -> ModuleType:
    if source.endswith(".py"):
        return _import_file(_here(os.path.abspath(os.path.expanduser(source))))
    _make_importable(Path.cwd())
    return importlib.import_module(source)


def _here(path: str) -> Path:
    return _root / path.lstrip("/")


def _make_importable(folder: Path) -> None:
    """First, so that a user's `actors` or `learner` is found before ours."""
    sys.path[:] = [str(folder), *(path for path in sys.path if path != str(folder))]


@cache
def _import_file(path: Path) -> ModuleType:
    _make_importable(path.parent)  # as Python does for a script, so that it finds its siblings
    spec = importlib.util.spec_from_file_location(f"perilune_user_{path.stem}", path)
    assert spec is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    exec(compile(path.read_bytes(), path, "exec"), vars(module))  # a .pyc may miss a quick edit
    return module
