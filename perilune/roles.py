"""Makes each role, inside the process that will run it.

`learner` and `actors` are names that users have too. So ours are loaded by location under private
names, and a user's `import learner` keeps meaning the user's own.
"""

import importlib
import importlib.util
import os
import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from perilune import registry
from perilune.registry import ALGORITHMS
from perilune_core import user_code
from perilune_core.settings import RunSettings
from perilune_core.spaces import Spaces
from replay_server.rpc import Endpoint

if TYPE_CHECKING:
    from actors.evaluator import Evaluator
    from actors.worker import Worker
    from learner.loop import Learner
    from replay_server.service import ReplayServer


def worker(settings: RunSettings, spaces: Spaces, *arguments: Any) -> "Worker":
    family = registry.family(name := settings.algorithm.name)
    collector = load(f"actors.{family.collector}")
    if family.lends:
        copy = load(f"learner.algorithms.{ALGORITHMS[name].update}")(settings.algorithm, spaces)
        collector = partial(collector, getattr(copy, family.lends))
    return load("actors.worker:Worker")(collector, settings, spaces, *arguments)


def evaluator(settings: RunSettings, spaces: Spaces) -> "Evaluator":
    evaluation = load(f"actors.{registry.family(settings.algorithm.name).evaluation}")
    return load("actors.evaluator:Evaluator")(evaluation, settings, spaces)


def learner(settings: RunSettings, spaces: Spaces, server: object, *arguments: Any) -> "Learner":
    # OpenMP reads this as torch loads: how long a thread spins before it sleeps. Spinning pays
    # only under the learner's thread governor, which a fixed thread count turns off.
    governed = isinstance(server, Endpoint) and not settings.learner.threads
    os.environ.setdefault("GOMP_SPINCOUNT", "100000" if governed else "2000")
    entry = registry.entry(name := settings.algorithm.name)
    ours = name in ALGORITHMS
    algorithm = load(f"learner.algorithms.{entry.update}") if ours else user_code.load(name)
    checked = entry.settings.model_validate(settings.algorithm.model_dump())
    settings = settings.model_copy(update={"algorithm": checked})
    feed = load(f"learner.{entry.family.feed}")
    return load("learner.loop:Learner")(algorithm, feed, settings, spaces, server, *arguments)


def replay(*arguments: Any) -> "ReplayServer":
    from replay_server.service import ReplayServer

    return ReplayServer(*arguments)


def load(target: str) -> Any:
    module, _, name = target.partition(":")
    package = module.partition(".")[0]
    if f"_perilune_{package}" not in sys.modules:
        location = Path(__file__).parent.parent / package / "__init__.py"
        spec = importlib.util.spec_from_file_location(f"_perilune_{package}", location)
        assert spec is not None and spec.loader is not None
        sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[spec.name])
    return getattr(importlib.import_module(f"_perilune_{module}"), name)
