"""Finds what a user names as `path/to/file.py:name` or `module:name`."""

import importlib
import importlib.util
import os
import sys
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

# On another node, the user's files are under this folder, at their own absolute paths.
_root = Path("/")


def relocate(root: Path, working_folder: str) -> None:
    global _root
    _root = root
    _here(working_folder).mkdir(parents=True, exist_ok=True)
    os.chdir(_here(working_folder))


def file_of(reference: str) -> Path | None:
    source = reference.rpartition(":")[0]
    return Path(source).expanduser().resolve() if source.endswith(".py") else None


def absolute(reference: str) -> str:
    """The same reference, valid from any working directory."""
    file = file_of(reference)
    return f"{file}:{reference.rpartition(':')[2]}" if file else reference


def load(reference: str) -> Any:
    source, _, name = reference.rpartition(":")
    return getattr(import_source(source), name)


def import_source(source: str) -> ModuleType:
    if source.endswith(".py"):
        return _import_file(_here(os.path.abspath(source)))
    _make_importable(Path.cwd())
    return importlib.import_module(source)


def _here(path: str) -> Path:
    return _root / path.lstrip("/")


def _make_importable(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))


@cache
def _import_file(path: Path) -> ModuleType:
    _make_importable(path.parent)  # as Python does for a script, so that it finds its siblings
    spec = importlib.util.spec_from_file_location(f"perilune_user_{path.stem}", path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
