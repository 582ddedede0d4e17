"""Holds the replay ratio and bounds policy lag, so that the worker count changes only speed.

The learner publishes after each block of updates, a quarter of the largest lag. It has one block
in hand and one on the way, and workers may collect up to three blocks ahead of what it has applied.
So whenever the learner has nothing left to do, workers have room: the two never wait together.
"""

import math
import time
from collections.abc import Callable
from typing import NamedTuple

from replay_server.stubs import replay_pb2 as pb


def updates_per_block(max_policy_lag: int) -> int:
    return max(1, max_policy_lag // 4)


class Credit(NamedTuple):
    steps: int
    update: int | None  # of the weights it is spent with; None in the warm-up
    expires: float


class Limiter:
    def __init__(
        self, limits: pb.Limits, state: pb.TableState, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self.limits, self._clock = limits, clock
        self.steps, self.applied = state.env_steps, state.updates
        self.anchor_steps, self.anchor_updates = state.anchor_steps, state.anchor_updates
        self._ratio = limits.updates_per_step
        self._credits: dict[str, Credit] = {}

    def settle(self, writer: str, steps: int) -> None:
        """Count a writer's steps and end its credit."""
        self._credits.pop(writer, None)
        self.steps += steps

    def grant(self, writer: str, wanted: int, has_weights: bool, rows: int) -> Credit | None:
        self._credits.pop(writer, None)
        promised = self.steps + sum(credit.steps for credit in self._live_credits())
        steps, update = min(wanted, self.limits.total_steps - promised), None
        if promised < self.limits.warmup_steps:
            steps = min(steps, self.limits.warmup_steps - promised)
        elif has_weights and (self._starved(rows) or self._has_room(promised)):
            update = self.applied
        else:
            return None
        if steps <= 0:
            return None
        self._credits[writer] = Credit(steps, update, self._clock() + self.limits.credit_seconds)
        return self._credits[writer]

    def allow(self, first_update: int, wanted: int, until: int, rows: int) -> tuple[int, int]:
        """How many updates may follow `first_update`, and the steps that they then stand for."""
        if not self._ratio:
            ready = self.steps >= self.limits.warmup_steps and not self._starved(rows)
            return (wanted if ready and rows else 0), self.steps
        steps = min(self.steps, until)
        owed = max(0, self._earned(steps) - first_update)
        in_use = [credit.update for credit in self._live_credits() if credit.update is not None]
        lag_room = min([self.applied, *in_use]) + self.limits.max_policy_lag - first_update
        count = 0 if self._starved(rows) or not rows else max(0, min(wanted, owed, lag_room))
        if count < owed and (rows or self._starved(rows)):
            paid = self.anchor_steps + (first_update + count - self.anchor_updates) / self._ratio
            steps = min(steps - 1, max(0, math.floor(paid)))
        return count, steps

    def _earned(self, steps: int) -> int:
        # The epsilon keeps a product such as 0.29 * 100 from rounding down to 28.
        since = max(0, steps - self.anchor_steps)
        return self.anchor_updates + math.floor(since * self._ratio + 1e-6)

    def _has_room(self, promised: int) -> bool:
        lead = 3 * updates_per_block(self.limits.max_policy_lag)
        return not self._ratio or self._earned(promised) < self.applied + lead

    def _starved(self, rows: int) -> bool:
        """Too few rows to learn from, as after their loss. Workers then run free to refill."""
        enough = max(1, self.limits.warmup_steps // 2)
        return rows < enough and self.steps < self.limits.total_steps

    def _live_credits(self) -> list[Credit]:
        now = self._clock()
        self._credits = {name: c for name, c in self._credits.items() if c.expires > now}
        return list(self._credits.values())
