"""Opening a stored run, which may be a stranger's."""

import sys

from perilune import config, layers
from perilune.layers import Layer
from perilune.run_folder import RunFolder, read_json
from perilune_core.environments import absolute, read_spaces, runs_user_code
from perilune_core.errors import BadInput
from perilune_core.settings import RunSettings
from perilune_core.spaces import Spaces
from perilune_core.weights import FORMAT_VERSION, check_format


def open_settings(folder: RunFolder, changes: Layer, trust: bool) -> tuple[RunSettings, Spaces]:
    """The run's settings with `changes`. Code that it names runs only if the user says so."""
    check_format(read_json(folder.summary).get("format_version", FORMAT_VERSION), folder.summary)
    if named := changes.get("env", {}).get("id"):
        changes = layers.merge(changes, {"env": {"id": absolute(str(named))}})
    settings = config.validate(layers.merge(layers.from_file(folder.config), changes))
    if runs_user_code(settings.env.id) and not (named or trust or _confirmed(settings.env.id)):
        raise BadInput(
            f"this run's environment is the code {settings.env.id!r}, which is not run unasked: "
            "name it again with --env, or pass --trust"
        )
    return settings, read_spaces(settings.env)


def _confirmed(env_id: str) -> bool:
    if not (sys.stdin and sys.stdin.isatty()):
        return False
    print(
        f"This run's environment is the code {env_id!r}. Run it? [y/N] ",
        end="",
        file=sys.stderr,
        flush=True,
    )
    return sys.stdin.readline().strip().lower() in ("y", "yes")
