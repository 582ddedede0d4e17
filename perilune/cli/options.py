"""The arguments that several commands share."""

import time
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

BEGAN = time.monotonic()

Run = Annotated[str, Argument(metavar="RUN", help="The run's folder.")]
Env = Annotated[str | None, Option(help="A Gymnasium id, module:Id or path/to/file.py:name.")]
Steps = Annotated[str | None, Option(metavar="N", help="The run's total of environment steps.")]
Workers = Annotated[str | None, Option(metavar="N|auto", help="Worker processes.")]
Address = Annotated[
    str | None,
    Option(metavar="auto|HOST:PORT", help="Join this Ray cluster, from one of its nodes."),
]
Device = Annotated[str | None, Option(metavar="auto|cpu|cuda", help="Where the learner runs.")]
MetricsPort = Annotated[int | None, Option(help="The port of /metrics. Default: any free one.")]
Local = Annotated[bool, Option("--local", help="One process, no Ray, the same result every time.")]
Sets = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Any setting.")]
Trust = Annotated[bool, Option("--trust", help="Use the code and hosts that the run names.")]
Json = Annotated[bool, Option("--json", help="Print only JSON.")]
Config = Annotated[Path | None, Argument(metavar="[CONFIG.yaml]", help="A settings file.")]
Preset = Annotated[str | None, Option(help="See `perilune presets`.")]
AlgorithmName = Annotated[
    str | None, Option(help="A name from `perilune presets`, such as ppo, or file.py:name.")
]
StopAtReturn = Annotated[float | None, Option(help="End when an evaluation reaches this.")]
Checkpoint = Annotated[str, Option(metavar="best|last|STEP", help="Which policy.")]


def changes_of(sets: list[str] | None, **flags: Any) -> dict[str, Any]:
    from perilune import layers

    return layers.merge(layers.from_flags(flags), layers.from_overrides(sets or []))
