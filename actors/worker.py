"""The worker: get credit, collect that many steps, send the rows, and again."""

import math
import time
from collections.abc import Callable

import numpy as np

from perilune_core import seeds
from perilune_core.errors import RunFailed
from perilune_core.reports import WorkerReport
from perilune_core.settings import RunSettings
from perilune_core.spaces import Spaces
from replay_server import wire
from replay_server.client import InProcess, Writer, connect
from replay_server.limiter import updates_per_block
from replay_server.rpc import Endpoint, Unavailable

from .collectors import Collector

MAX_CHUNK_STEPS = 2048
# A slow environment asks for less credit, so that many workers can hold some at once.
CHUNK_SECONDS = 0.25


def chunk_steps(settings: RunSettings, spaces: Spaces, workers: int = 1) -> int:
    """The most credit to ask for at once: for a ring, what pays for a block of updates.

    Among many workers it is less, so that every one can hold some.
    """
    replay, steps, rounds = settings.replay, MAX_CHUNK_STEPS, settings.algorithm.rounds()
    if rounds and rounds.steps_each:
        return rounds.steps_each * settings.envs_per_worker(workers)
    if rounds and rounds.episodes:
        return -(-rounds.size // workers)
    if replay.updates_per_step and not rounds:
        block = updates_per_block(replay.max_policy_lag) / replay.updates_per_step
        steps = min(steps, math.ceil(block * min(1, 2 / workers)))
    fitting = min(steps, wire.rows_per_call(settings.algorithm.columns(spaces)))
    return max(fitting, settings.envs_per_worker(workers))


class Worker:
    """`life` tells this process from every other that the run has had, and seeds it."""

    def __init__(
        self,
        make_collector: Callable[[RunSettings, Spaces, int, np.random.Generator], Collector],
        settings: RunSettings,
        spaces: Spaces,
        server: Endpoint | InProcess,
        name: str,
        index: int,
        life: tuple[int, int],
    ) -> None:
        rng = seeds.generator(settings.seed, seeds.Stream.WORKER, index, *life)
        self._collector = make_collector(settings, spaces, index, rng)
        self._connection = connect(server)
        self._writer = Writer(self._connection, name)
        self._settings, self._spaces, self._rounds = settings, spaces, settings.algorithm.rounds()
        self._paced = not isinstance(server, InProcess)  # a local run must not depend on the clock
        self._credit = self._staged_steps = self._episodes_sent = self._episodes_reported = 0
        self._granted_at = self._waited = 0.0
        self._cpu_seconds = time.process_time()
        self.share_with(settings.workers.count)

    def share_with(self, workers: int) -> None:
        self._collector.share_with(workers)
        self._envs = self._settings.envs_per_worker(workers)
        self._largest = chunk_steps(self._settings, self._spaces, workers)
        # Gradients take a fixed number of steps, and episodes cannot be cut to a time.
        self._timed = self._paced and not (
            self._rounds and (self._rounds.episodes or self._rounds.steps_each)
        )
        self._wanted = self._envs if self._timed else self._largest

    @property
    def _taken(self) -> int:
        return self._collector.pool.steps - self._staged_steps

    def step(self) -> bool:
        if not self._credit:
            return self._exchange()
        self._credit -= self._collector.advance(self._credit)
        return True

    def report(self) -> WorkerReport:
        """Episodes count as progress, so a share of whole ones counts only once it is sent."""
        whole = self._rounds and self._rounds.episodes
        ended = self._episodes_sent if whole else self._collector.pool.episodes
        episodes = ended - self._episodes_reported
        before, self._cpu_seconds = self._cpu_seconds, time.process_time()
        report = WorkerReport(
            self._collector.pool.steps, episodes, self._waited, self._cpu_seconds - before
        )
        self._episodes_reported, self._waited = ended, 0.0
        return report

    def close(self) -> None:
        """Send every step taken so far, as shorter windows where need be."""
        try:
            if self._writer.has_unsent:
                self._writer.send(0)
            if not self._rounds:  # a share of a round is whole, or else handed out again
                self._writer.stage(self._collector.take(final=True), self._taken)
            self._writer.send(0)
        finally:
            self._collector.pool.close()
            self._connection.close()

    def _exchange(self) -> bool:
        if self._taken:
            if self._timed:
                pace = self._taken / (time.perf_counter() - self._granted_at)
                rounds = max(1, int(pace * CHUNK_SECONDS / self._envs))
                self._wanted = min(rounds * self._envs, self._largest)
            rows = self._collector.take(final=False)
            if self._rounds and (problem := wire.oversize(sum(a.nbytes for a in rows.values()))):
                raise RunFailed(problem)
            self._writer.stage(rows, self._taken)
            self._staged_steps += self._taken
        began = time.perf_counter()
        try:
            self._credit, weights, env_steps = self._writer.send(self._wanted)
        except Unavailable:
            return False
        finally:
            self._granted_at = time.perf_counter()
            self._waited += self._granted_at - began
        self._episodes_sent = self._collector.pool.episodes
        if self._credit:
            self._collector.prepare(weights, env_steps)
        return self._credit > 0 or self._paced
