"""From layers to checked settings. Later wins: preset, file, flags, --set."""

import contextlib
import io
import os
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from ruamel.yaml import YAML

from perilune import layers, registry
from perilune.layers import FileLayer, Layer
from perilune_core.errors import BadInput, did_you_mean
from perilune_core.settings import (
    EnvSettings,
    RunSettings,
    Section,
    UsersAlgorithmSettings,
    code_in,
    long_form,
)
from perilune_core.spaces import Spaces
from perilune_core.user_code import absolute

Model = TypeVar("Model", bound=BaseModel)
_DATA_FILES = ("prefill", "token_file", "tls_certificate", "tls_key")  # keys of `replay`


class _BadSetting(BadInput):
    def __init__(self, key: str, message: str) -> None:
        super().__init__(message)
        self.key = key


def resolve(preset: str | None, *given: Layer) -> tuple[RunSettings, Spaces]:
    """Without a preset, take the algorithm's; without an algorithm, one that fits the actions."""
    with naming_files(*given):
        asked = anchored(layers.merge(*map(without_empty_sections, given)))
        named = _algorithm_name(asked) if "name" in asked.get("algorithm", {}) else None
        chosen = preset or (registry.entry(named).preset if named else None)
        base = layers.from_preset(chosen) if chosen else {}
        env = _checked(EnvSettings, layers.merge(base, asked).get("env", {}), "env.")
        family = registry.family(named or (_algorithm_name(base) if base else None))
        spaces = family.read_spaces(env, True)
        base = base or layers.from_preset(registry.DEFAULT_PRESETS[spaces.actions.kind])
        name = named or _algorithm_name(base)
        if reason := registry.misfit(name, spaces):
            raise BadInput(
                f"{name} {reason}: use --algorithm {' or '.join(registry.fitting(spaces))}"
            )
        base = _without(_for_algorithm(base, name), _unused(name))
        if spaces.layout.images and not preset:
            usual = validate(base).algorithm.model_dump()
            smaller = {k: min(v, usual[k]) for k, v in registry.FOR_IMAGES.items() if k in usual}
            base = _without(layers.merge(base, {"algorithm": smaller}), _unused(name))
        settings = validate(layers.merge(base, asked, {"env": env.model_dump()}))
    if settings.algorithm.encoder:
        from perilune_core.networks.encoders import UsersEncoder

        UsersEncoder(spaces.layout, settings.algorithm.encoder)  # a fault is said before the run
    return settings, spaces


def validate(layer: Layer) -> RunSettings:
    name = _algorithm_name(layer)
    for key in layers.flatten(layer):
        if (head := ".".join(key.split(".")[:2])) in _unused(name):
            raise _BadSetting(head, f"{head} is not a setting of {name}: remove it")
    if "replay.warmup_steps" in _unused(name):
        layer = layers.merge(layer, {"replay": {"warmup_steps": 0}})
    algorithm = _checked(
        registry.entry(name).settings, layer["algorithm"] | {"name": name}, "algorithm."
    )
    if name not in registry.ALGORITHMS:
        algorithm = UsersAlgorithmSettings(**algorithm.model_dump())
    return _checked(RunSettings, layer | {"algorithm": algorithm}, "")


def anchored(layer: Layer, place: Callable[[str], str] = absolute) -> Layer:
    """The same settings, with the files that they name valid from any working directory."""
    changes: dict[str, Any] = {key: place(names[0]) for key, names in code_in(layer).items()}
    if "env.wrappers" in changes:
        changes["env.wrappers"] = [
            each | {"name": place(str(each.get("name")))} if isinstance(each, dict) else each
            for each in long_form(layer["env"]["wrappers"])
        ]
    for key in _DATA_FILES:
        if isinstance(path := layer.get("replay", {}).get(key), str) and path and "://" not in path:
            changes[f"replay.{key}"] = os.path.abspath(os.path.expanduser(path))
    return layers.merge(layer, layers.from_keys(changes))


@contextlib.contextmanager
def naming_files(*given: Layer) -> Iterator[None]:
    """A wrong setting is blamed on the last layer that has its key, if that is a file."""
    try:
        yield
    except _BadSetting as error:
        for layer in reversed(given):
            if any(f"{key}.".startswith(f"{error.key}.") for key in layers.flatten(layer)):
                if isinstance(layer, FileLayer):
                    raise BadInput(f"{layer.path}: {error}") from error
                break
        raise


def to_yaml(settings: RunSettings) -> str:
    text, yaml = io.StringIO(), YAML()
    # JSON would turn an environment's keyword arguments into others: 0 as a key, or infinity.
    layer = settings.model_dump(mode="json") | {"env": settings.env.model_dump()}
    yaml.dump(_without(layer, settings.algorithm.unused), text)
    return text.getvalue()


def _unused(name: str) -> frozenset[str]:
    return registry.entry(name).settings.unused


def _without(layer: Layer, keys: frozenset[str]) -> Layer:
    return {
        section: {key: v for key, v in values.items() if f"{section}.{key}" not in keys}
        if isinstance(values, dict)
        else values
        for section, values in layer.items()
    }


def _algorithm_name(layer: Layer) -> str:
    name = str((layer.get("algorithm") or {}).get("name") or "").strip()
    name = name if ":" in name else name.lower()
    try:
        registry.entry(name)
    except BadInput as error:
        raise _BadSetting("algorithm.name", f"algorithm.name: {error}") from error
    return name


def _for_algorithm(preset: Layer, name: str) -> Layer:
    """A preset under another algorithm keeps just the keys that mean the same to both."""
    old, new = (registry.entry(n).settings.model_fields for n in (_algorithm_name(preset), name))
    kept = {
        key: value
        for key, value in preset["algorithm"].items()
        if key in new and (new[key].default == old[key].default or key == "hidden")
    }
    return preset | {"algorithm": kept | {"name": name}}


def without_empty_sections(layer: Layer, model: type[BaseModel] = RunSettings) -> Layer:
    """A heading with nothing under it parses as null, and changes nothing."""
    kept = {}
    for key, value in layer.items():
        section = _section(model, key)
        if section and not isinstance(value, dict | None):
            raise _BadSetting(key, f"{key} must hold `key: value` lines, not {value!r:.60}")
        if section and isinstance(value, dict):
            kept[key] = without_empty_sections(value, section)
        elif value is not None or not (section or key == "kwargs"):
            kept[key] = value
    return kept


def _section(model: type[BaseModel], key: Any) -> type[Section] | None:
    kind = model.model_fields[key].annotation if key in model.model_fields else None
    return kind if isinstance(kind, type) and issubclass(kind, Section) else None


def _checked(model: type[Model], values: Layer, prefix: str) -> Model:
    try:
        return model.model_validate(values)
    except ValidationError as invalid:
        error = invalid.errors()[0]
    path = [str(part) for part in error["loc"]]
    owner: type[BaseModel] = model
    depth = 0
    while depth < len(path) - 1 and (inner := _section(owner, path[depth])):
        owner, depth = inner, depth + 1
    key = (prefix + ".".join(path[: depth + 1])).rstrip(".")
    if error["type"] == "extra_forbidden":
        of = f" of {values['name']}" if prefix == "algorithm." else ""
        known = [key.removesuffix(path[-1]) + name for name in owner.model_fields]
        raise _BadSetting(key, f"{key} is not a setting{of}. {did_you_mean(key, known)}")
    if error["type"] == "invalid_key":
        raise _BadSetting(key, f"{key} is not a setting: remove it")
    got = "" if isinstance(error["input"], dict) else f" (got {error['input']!r:.60})"
    raise _BadSetting(key, f"{key}: {error['msg'].removeprefix('Value error, ')}{got}")
