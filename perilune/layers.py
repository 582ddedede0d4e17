"""Layers of settings as plain dictionaries: presets, files and KEY=VALUE overrides."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.constructor import DuplicateKeyError
from ruamel.yaml.error import YAMLError

from perilune_core.errors import BadInput, did_you_mean

Layer = dict[str, Any]

PRESETS = Path(__file__).parent / "presets"
MAX_FILE_BYTES = 1_000_000
MAX_VALUES = 100_000
# `env: X` is short for `env: {id: X}`, and so on.
_SHORTHANDS = {"env": "id", "algorithm": "name"}
_FLAGS = {"device": "learner.device", "metrics_port": "metrics.port"}


class FileLayer(Layer):
    """It remembers where it is from, for a message about one of its keys."""

    def __init__(self, values: Layer, path: Path) -> None:
        super().__init__(values)
        self.path = path


def preset_descriptions() -> dict[str, str]:
    """A preset's first line is a comment that says what it is for."""
    return {
        path.stem: path.read_text(encoding="utf-8").partition("\n")[0].removeprefix("# ")
        for path in sorted(PRESETS.glob("*.yaml"))
    }


def from_preset(name: str) -> Layer:
    if name not in preset_descriptions():
        raise BadInput(f"there is no preset {name!r}. {did_you_mean(name, preset_descriptions())}")
    layer = from_file(PRESETS / f"{name}.yaml")
    return merge(from_preset(layer.pop("extends")), layer) if "extends" in layer else layer


def from_file(path: Path) -> Layer:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from error
    if len(data) > MAX_FILE_BYTES:
        raise BadInput(f"{path} is over 1 MB, so it is not a settings file")
    layer = parse(data, str(path))
    if not isinstance(layer, dict | None):
        raise BadInput(f"{path} must hold `key: value` lines, as `perilune presets fast` prints")
    return FileLayer(_expanded(_undotted(layer or {}, path)), path)


def from_overrides(overrides: Iterable[str]) -> Layer:
    layers = []
    for override in overrides:
        key, equals, text = override.partition("=")
        if not equals:
            raise BadInput(f"--set {override}: write KEY=VALUE, as in algorithm.gamma=0.98")
        layers.append(from_keys({key.strip(): parse(text, f"--set {key}")}))
    return merge(*layers)


def from_keys(values: dict[str, Any]) -> Layer:
    """A layer from dotted keys."""
    layers = []
    for key, value in values.items():
        for part in reversed(key.split(".")):
            value = {part: value}
        layers.append(_expanded(value))
    return merge(*layers)


def from_flags(flags: dict[str, Any]) -> Layer:
    """A layer from the options of a command, or of its Python function, that were given."""
    return from_keys({_FLAGS.get(name, name): v for name, v in flags.items() if v is not None})


def merge(*layers: Layer) -> Layer:
    """Later layers win, key by key."""
    merged: Layer = {}
    for layer in layers:
        for key, value in layer.items():
            both = isinstance(value, dict) and isinstance(merged.get(key), dict)
            merged[key] = merge(merged[key], value) if both else value
    return merged


def flatten(layer: Layer, prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in layer.items():
        name = f"{prefix}{key}"
        flat |= flatten(value, f"{name}.") if isinstance(value, dict) else {name: value}
    return flat


def _undotted(layer: Layer, path: Path) -> Layer:
    """A file may write `algorithm.gamma: 0.9`, as --set does."""
    dotted = {key: layer.pop(key) for key in list(layer) if "." in str(key)}
    for key in sorted(dotted.keys() & flatten(_expanded(layer)).keys()):
        raise BadInput(f"{path}: duplicate key {key}: keep one of the two")
    return merge(_expanded(layer), from_keys({str(key): value for key, value in dotted.items()}))


def _expanded(layer: Layer) -> Layer:
    if not isinstance(workers := layer.get("workers"), dict | None):
        auto = str(workers).lower() == "auto"
        layer["workers"] = {"auto": True} if auto else {"count": workers, "auto": False}
    for section, key in _SHORTHANDS.items():
        if not isinstance(layer.get(section), dict | None):
            layer[section] = {key: layer[section]}
    return layer


def parse(text: bytes | str, source: str) -> Any:
    try:
        parsed = YAML(typ="safe", pure=True).load(text)
    except (YAMLError, RecursionError, ValueError, TypeError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f"{source}, line {mark.line + 1}" if mark else source
        problem = getattr(error, "problem", None) or str(error).partition("\n")[0]
        if isinstance(error, DuplicateKeyError):
            key = problem.removeprefix("found ").partition(" with value")[0]
            raise BadInput(f"{where}: {key}: keep one of the two") from error
        raise BadInput(f"{where}: not valid YAML: {problem}") from error
    values = [parsed]
    for value in values:  # aliases let a short file stand for a huge or endless one
        if isinstance(value, dict | list):
            values.extend(value.values() if isinstance(value, dict) else value)
        if len(values) > MAX_VALUES:
            raise BadInput(f"{source} expands to over {MAX_VALUES:,} values: remove its aliases")
    return parsed
