"""`perilune check`: whether an environment can be trained on, and with what."""

import math
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from statistics import mean
from typing import Any

from perilune import registry
from perilune.crew import SLICE_SECONDS, SPAWN_SECONDS
from perilune.launch import Session, runtime_for
from perilune.runtimes.hosting import Failure, Process
from perilune.trial import Trial
from perilune_core import machine
from perilune_core.errors import BadInput, RunFailed
from perilune_core.settings import RunSettings
from perilune_core.spaces import Moves, Spaces
from replay_server.memory import needed_bytes, usable_bytes

# A worker's own time for each step, beside the environment's, with a small policy.
_WORKER_SECONDS = 30e-6


def check(
    settings: RunSettings, spaces: Spaces, session: Session, say: Callable[[str], None]
) -> None:
    """Raises `RunFailed` where training would fail."""

    if isinstance(spaces.actions, Moves):
        raise BadInput("`check` is for Gymnasium environments. A board game is checked by `train`.")

    def row(name: str, text: str) -> None:
        say(f"{name:14}{text}")

    row("environment", settings.env.id)
    with runtime_for(settings, session) as runtime:
        found = _tried(runtime.spawn("worker"), settings, spaces)

    row("observations", found["observations"] + ", with an image" * bool(spaces.layout.images))
    row("actions", found["actions"] + ", masked" * bool(spaces.layout.mask_from))
    row("values", f"no NaN or infinity in {found['steps']:,} random steps")
    if found["outside_space"]:
        row("warning", f"an observation is outside its space: {found['outside_space']}")
    if not found["repeats"]:
        row("warning", "one seed gave two episodes: draw from self.np_random, after super().reset")
    else:
        varies = "another seed gives another" if found["varies"] else "and so does any other seed"
        row("seeding", f"one seed repeats its episode, {varies}")
    if returns := found["returns"]:
        ends = f"{found['terminated']} terminated, {found['truncated']} truncated"
        row("episodes", f"{ends}; random actions return {mean(returns):,.1f}")
    else:
        row("warning", "no episode ended. If none ever does, add the wrapper TimeLimit")
    step_seconds = found["step_seconds"] / max(1, found["steps"])
    row("step time", f"{step_seconds * 1e3:.3g} ms, {1 / step_seconds:,.0f} steps/s on a worker")

    replay, room = settings.replay, machine.memory_bytes()
    schema, prioritised = spaces.transition_schema(), replay.priority_exponent > 0
    size = needed_bytes(schema, replay.capacity, prioritised, settings.steps)
    held = min(replay.capacity, settings.steps) if spaces.layout.images else replay.capacity
    buffer = f"{size / 1e9:,.2f} GB for {held:,} rows; this machine has {room / 1e9:,.1f} GB"
    buffer += "; lower replay.capacity" * (size > usable_bytes())
    row("replay memory", "only a round at a time" if settings.algorithm.rounds() else buffer)
    others = [n for n in registry.fitting(spaces) if n != settings.algorithm.name]
    also = f"; {', '.join(others)} would fit too" if others else ""
    row("algorithm", f"{settings.algorithm.name}{also}")
    speed = found["updates_per_second"]
    if speed and replay.updates_per_step:
        workers = math.ceil(speed / replay.updates_per_step * (step_seconds + _WORKER_SECONDS))
        row("workers", f"{workers}, to feed a learner that makes {speed:,.0f} updates/s there")
    else:
        row("workers", "as many as there are free cores")


def _tried(process: Process, settings: RunSettings, spaces: Spaces) -> dict[str, Any]:
    def result(call: Future[Any], seconds: float = settings.workers.hang_seconds) -> Any:
        try:
            outcome = call.result(seconds)
        except TimeoutError as error:
            raise RunFailed(f"the environment did not answer for {seconds:.0f} s") from error
        except Exception as error:
            raise RunFailed("the environment crashed its process, in native code") from error
        if isinstance(outcome, Failure):
            raise RunFailed(f"{outcome.summary}\n{outcome.traceback.rstrip()}")
        return outcome

    found: dict[str, Any] = {}
    identity = result(process.call("identify"), SPAWN_SECONDS)
    try:
        result(process.call("start", partial(Trial, settings, spaces)))
        while "updates_per_second" not in found:
            patience = SPAWN_SECONDS if found else settings.workers.hang_seconds + SLICE_SECONDS
            found = result(process.call("run", SLICE_SECONDS, math.inf), patience).report
    finally:
        process.kill(identity)
    return found
