"""The role behind `perilune check`: it tries the environment, and then times the learner."""

import time
from collections.abc import Generator
from typing import Any

import numpy as np

from perilune import roles
from perilune.table_keeper import TableKeeper
from perilune_core.reports import LearnerState
from perilune_core.settings import RunSettings
from perilune_core.spaces import Spaces
from replay_server.client import InProcess, Writer
from replay_server.replay import Replay
from replay_server.stubs import replay_pb2 as pb

LEARNING_SECONDS = 1.0
_ROWS = 64


class Trial:
    def __init__(self, settings: RunSettings, spaces: Spaces) -> None:
        self._work, self._news = self._run(settings, spaces), dict[str, Any]()

    def step(self) -> bool:
        return next(self._work, False) is None

    def report(self) -> dict[str, Any]:
        return self._news

    def close(self) -> None:
        self._work.close()

    def _run(self, settings: RunSettings, spaces: Spaces) -> Generator[None, None, None]:
        findings = yield from roles.load("actors.inspection:inspect")(settings.env, spaces)
        self._news = vars(findings)
        if settings.algorithm.rounds():  # its learner and its workers take turns
            self._news["updates_per_second"] = None
            return

        free = {"capacity": _ROWS, "warmup_steps": 0, "updates_per_step": None, "prefill": None}
        replay = settings.replay.model_copy(update=free | {"max_policy_lag": 32})
        settings, server = settings.model_copy(update={"replay": replay}), InProcess(Replay())
        keeper = TableKeeper(server, settings, spaces, 1)
        keeper.create(pb.TableState())
        keeper.open()
        writer, schema = Writer(server, "trial"), spaces.transition_schema()
        rng = np.random.default_rng(0)
        rows = {name: rng.random((_ROWS, *c.shape)).astype(c.dtype) for name, c in schema.items()}
        writer.stage(rows, 0)
        writer.send(0)
        learner = roles.learner(settings, spaces, server, 1, LearnerState())
        learner.step()
        before, began = learner.report().updates, time.perf_counter()
        while (seconds := time.perf_counter() - began) < LEARNING_SECONDS:
            yield
            learner.step()
        self._news["updates_per_second"] = (learner.report().updates - before) / seconds
