"""Opening a stored run, which may be a stranger's."""

import re
import sys

from perilune import config, layers
from perilune.layers import Layer
from perilune.run_folder import RunFolder, read_json
from perilune_core.environments import read_spaces
from perilune_core.errors import BadInput
from perilune_core.settings import RunSettings
from perilune_core.spaces import Spaces
from perilune_core.user_code import absolute
from perilune_core.weights import FORMAT_VERSION, check_format

# Settings by which a stored run could open a port, or send a token, beyond this machine.
_HOSTS = ("replay.address", "replay.host", "metrics.host")
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?|::1")


def open_settings(
    folder: RunFolder, changes: Layer, trust: bool, networked: bool
) -> tuple[RunSettings, Spaces]:
    """The run's settings with `changes`. Code and hosts that it names are not used unasked."""
    check_format(read_json(folder.summary).get("format_version", FORMAT_VERSION), folder.summary)
    stored, changes = map(config.without_empty_sections, (layers.from_file(folder.config), changes))
    named = layers.flatten(changes)
    if "env.id" in named:
        changes = layers.merge(changes, {"env": {"id": absolute(str(named["env.id"]))}})
    settings = config.validate(layers.merge(stored, changes))
    if not trust and settings.user_code() and "env.id" not in named:
        _confirm(f"this run's environment is the code {settings.env.id!r}", "--env")
    values = layers.flatten(settings.model_dump())
    for key in _HOSTS if networked and not trust else ():
        if values[key] and key not in named and not _LOOPBACK.fullmatch(values[key]):
            _confirm(f"this run's {key} is {values[key]!r}, beyond this machine", f"--set {key}")
    return settings, read_spaces(settings.env)


def _confirm(risk: str, flag: str) -> None:
    if sys.stdin and sys.stdin.isatty():
        print(f"{risk}. Use it? [y/N] ", end="", file=sys.stderr, flush=True)
        if sys.stdin.readline().strip().lower() in ("y", "yes"):
            return
    raise BadInput(f"{risk}, which is not used unasked: name it again with {flag}, or pass --trust")
