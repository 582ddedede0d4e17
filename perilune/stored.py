"""Opening a stored run, which may be a stranger's."""

import re
import sys

from perilune import config, layers, registry
from perilune.layers import Layer
from perilune.run_folder import RunFolder
from perilune_core.errors import BadInput
from perilune_core.files import read_json
from perilune_core.settings import RunSettings, code_in
from perilune_core.spaces import Spaces
from perilune_core.user_code import LENT
from perilune_core.weights import FORMAT_VERSION, check_format

# Settings by which a stored run could open a port, or send a token, beyond this machine.
_HOSTS = ("replay.address", "replay.host", "replay.prefill", "metrics.host")
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?|::1")


def open_settings(
    folder: RunFolder, changes: Layer, trust: bool, networked: bool
) -> tuple[RunSettings, Spaces]:
    """The run's settings with `changes`. Code and hosts that it names are not used unasked."""
    check_format(read_json(folder.summary).get("format_version", FORMAT_VERSION), folder.summary)
    stored = layers.from_file(folder.config)
    with config.naming_files(stored, changes):
        changes = config.anchored(config.without_empty_sections(changes))
        layer = layers.merge(upgraded(config.without_empty_sections(stored)), changes)
        named = layers.flatten(changes)
        for key, names in code_in(layer).items():
            flag = "--env" if key == "env.id" else f"--set {key}"
            if key not in named and any(name.startswith(LENT) for name in names):
                raise BadInput(
                    f"this run's {key} was given from Python: give it again, "
                    f"or name it with {flag} as path/to/file.py:name"
                )
            if key not in named and not trust:
                _confirm(f"this run's {key} is the code {', '.join(map(repr, names))}", flag)
        settings = config.validate(layer)
    values = layers.flatten(settings.model_dump())
    for key in _HOSTS if networked and not trust else ():
        value = values[key] or "127.0.0.1"
        local = "://" not in value if key == "replay.prefill" else _LOOPBACK.fullmatch(value)
        if not local and key not in named:
            _confirm(f"this run's {key} is {value!r}, beyond this machine", f"--set {key}")
    return settings, registry.family(settings.algorithm.name).read_spaces(settings.env, False)


def upgraded(stored: Layer) -> Layer:
    """Stored settings name every key. Format 1 lacks these, and read images flat and no mask."""
    return layers.merge({"env": {"images": False, "action_mask": False}}, stored)


def _confirm(risk: str, flag: str) -> None:
    if sys.stdin and sys.stdin.isatty():
        print(f"{risk}. Use it? [y/N] ", end="", file=sys.stderr, flush=True)
        if sys.stdin.readline().strip().lower() in ("y", "yes"):
            return
    raise BadInput(f"{risk}, which is not used unasked: name it again with {flag}, or pass --trust")
