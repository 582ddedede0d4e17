"""From layers to checked settings. Later wins: preset, file, flags, --set."""

import io
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from ruamel.yaml import YAML

from perilune import layers
from perilune.layers import Layer
from perilune.registry import ALGORITHMS, DEFAULT_PRESETS, fitting
from perilune_core.environments import read_spaces
from perilune_core.errors import BadInput
from perilune_core.settings import EnvSettings, RunSettings, Section
from perilune_core.spaces import Spaces
from perilune_core.user_code import absolute

Model = TypeVar("Model", bound=BaseModel)


def resolve(preset: str | None, *given: Layer) -> tuple[RunSettings, Spaces]:
    """Without a preset, take the algorithm's; without an algorithm, one that fits the actions."""
    asked = layers.merge(*map(without_empty_sections, given))
    named = _algorithm_name(asked) if "name" in asked.get("algorithm", {}) else None
    preset = preset or (ALGORITHMS[named].preset if named else None)
    base = layers.from_preset(preset) if preset else {}
    env = _checked(EnvSettings, layers.merge(base, asked).get("env", {}), "env.")
    env = env.model_copy(update={"id": absolute(env.id)})
    spaces = read_spaces(env)
    base = base or layers.from_preset(DEFAULT_PRESETS[spaces.actions.kind])
    name, suitable = named or _algorithm_name(base), fitting(spaces.actions.kind)
    if name not in suitable:
        raise BadInput(
            f"{name} needs {ALGORITHMS[name].actions} actions, and those of {env.id} are "
            f"{spaces.actions.kind}: use --algorithm {' or '.join(suitable)}"
        )
    base = _for_algorithm(base, name)
    return validate(layers.merge(base, asked, {"env": env.model_dump()})), spaces


def validate(layer: Layer) -> RunSettings:
    name = _algorithm_name(layer)
    algorithm = _checked(
        ALGORITHMS[name].settings, layer["algorithm"] | {"name": name}, "algorithm."
    )
    return _checked(RunSettings, layer | {"algorithm": algorithm}, "")


def to_yaml(settings: RunSettings) -> str:
    text, yaml = io.StringIO(), YAML()
    yaml.dump(settings.model_dump(mode="json"), text)
    return text.getvalue()


def _algorithm_name(layer: Layer) -> str:
    name = str((layer.get("algorithm") or {}).get("name")).lower()
    if name not in ALGORITHMS:
        raise BadInput(f"there is no algorithm {name!r}. {layers.did_you_mean(name, ALGORITHMS)}")
    return name


def _for_algorithm(preset: Layer, name: str) -> Layer:
    """A preset under another algorithm keeps just the keys that mean the same to both."""
    old, new = (ALGORITHMS[n].settings.model_fields for n in (_algorithm_name(preset), name))
    kept = {
        key: value
        for key, value in preset["algorithm"].items()
        if key in new and new[key].default == old[key].default
    }
    return preset | {"algorithm": kept | {"name": name}}


def without_empty_sections(layer: Layer, model: type[BaseModel] = RunSettings) -> Layer:
    """A heading with nothing under it parses as null, and changes nothing."""
    kept = {}
    for key, value in layer.items():
        section = _section(model, key)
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
        raise BadInput(f"{key} is not a setting{of}. {layers.did_you_mean(key, known)}")
    got = "" if isinstance(error["input"], dict) else f" (got {error['input']!r:.60})"
    raise BadInput(f"{key}: {error['msg'].removeprefix('Value error, ')}{got}")
