"""A queue of rows that are each used once, with the credit that fills it.

Work is counted in steps, episodes or whatever else a writer's credit stands for. Rows count only
with the credit that they were granted under, so none comes from a policy older than allowed.
"""

import math
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from perilune_core.arrays import Arrays, concatenate, row_count
from replay_server.limiter import Credit
from replay_server.stubs import replay_pb2 as pb

_UNMEASURED = 1.0  # the pace of the first writer, and of all where paces do not count
# How much a writer's newest chunk weighs in its pace.
_PACE_WEIGHT = 0.3


class _Share(NamedTuple):
    work: int
    granted: float


@dataclass
class _Round:
    chunks: list[tuple[str, Arrays]] = field(default_factory=list)  # and who wrote each
    work: int = 0
    steps: int = 0  # the run's, once it was complete


class Queue:
    """Rounds of `limits.round_size` work; with a size of 0, each chunk as it comes (A3C)."""

    def __init__(
        self, limits: pb.Limits, state: pb.TableState, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self.limits, self._clock = limits, clock
        self.steps, self.applied = state.env_steps, state.updates
        self.anchor_steps, self.anchor_updates = state.anchor_steps, state.anchor_updates
        self._paces: dict[str, tuple[float, float]] = {}  # work a second, and when it was seen
        self._clear()

    @property
    def rows(self) -> int:
        rounds = (*self._taken, *self._ready, self._open)
        return sum(row_count(rows) for each in rounds for _, rows in each.chunks)

    def _clear(self) -> None:
        self._open, self._shares = _Round(), dict[str, _Share]()
        self._ready: deque[_Round] = deque()
        self._taken: list[_Round] = []

    def grant(self, writer: str, wanted: int, has_weights: bool, rows: int) -> Credit | None:
        limits, now = self.limits, self._clock()
        self._shares.pop(writer, None)
        if not wanted:  # it is leaving, or dead
            self._paces.pop(writer, None)
            return None
        waiting = (*self._taken, *self._ready)
        out = sum(s.work for s in self._shares.values() if now - s.granted < limits.credit_seconds)
        if limits.round_size:
            room = limits.round_size - self._open.work - out
            work = min(wanted, room, self._fair_share(writer, now))
            work *= len(waiting) <= limits.max_round_lag
        else:  # it goes on once its last gradient is in the weights
            work = wanted * all(name != writer for each in waiting for name, _ in each.chunks)
        if limits.work_is_steps:
            work = min(work, limits.total_steps - self.steps - out)
        elif self.steps >= limits.total_steps and not (self._open.work or out):
            work = 0  # a round of episodes, once begun, is finished
        if work <= 0 or not has_weights:
            return None
        self._shares[writer] = _Share(work, now)
        return Credit(work, self.applied, now + limits.credit_seconds)

    def insert(self, writer: str, rows: Arrays, steps: int) -> int | None:
        """Says how many updates old these rows will be, or None if they are not wanted."""
        limits, share, current = self.limits, self._shares.pop(writer, None), self._open
        if share is None or not row_count(rows):
            return None
        late = limits.work_is_steps and self.steps + steps > limits.total_steps
        if late or (limits.round_size and current.work + share.work > limits.round_size):
            return None
        self._note_pace(writer, share)
        ahead = 0 if limits.round_size else len(self._taken) + len(self._ready)
        self.steps += steps
        current.chunks.append((writer, rows))
        current.work += share.work
        last = limits.work_is_steps and self.steps >= limits.total_steps
        if current.work >= limits.round_size or last:
            current.steps, self._open = self.steps, _Round()
            self._ready.append(current)
            if limits.round_size:
                self._shares.clear()
        return ahead

    def can_fill(self) -> bool:
        return bool(self._taken or self._ready) or self._is_spent()

    def take(self) -> tuple[Arrays, int]:
        """The next rows and the steps that they stand for, the same again until `published`."""
        if not self._taken:
            count = min(1, len(self._ready)) if self.limits.round_size else len(self._ready)
            self._taken = [self._ready.popleft() for _ in range(count)]
        if not self._taken:
            return {}, self.steps if self._is_spent() else 0
        chunks = [rows for each in self._taken for _, rows in each.chunks]
        return concatenate(chunks), self._taken[-1].steps

    def published(self, update: int, by_new_learner: bool) -> None:
        self.applied, self._taken = update, []
        if by_new_learner:  # whose policy made none of these rows
            self._clear()

    def _is_spent(self) -> bool:
        """The last round went with a learner or a server."""
        return self.steps >= self.limits.total_steps and not (self._open.work or self._shares)

    def _fair_share(self, writer: str, now: float) -> int:
        """In proportion to its pace, so that all finish the round together."""
        recent = max((seen for _, seen in self._paces.values()), default=now)
        memory = self.limits.credit_seconds
        self._paces = {name: p for name, p in self._paces.items() if recent - p[1] < memory}
        paces = {name: pace for name, (pace, _) in self._paces.items()}
        paces.setdefault(writer, sum(paces.values()) / len(paces) if paces else _UNMEASURED)
        self._paces.setdefault(writer, (paces[writer], recent))
        return math.ceil(self.limits.round_size * paces[writer] / sum(paces.values()) - 1e-9)

    def _note_pace(self, writer: str, share: _Share) -> None:
        now = self._clock()
        pace = share.work / max(now - share.granted, 1e-6) if self.limits.paced else _UNMEASURED
        known = self._paces.get(writer, (_UNMEASURED, now))[0]
        smoothed = pace if known == _UNMEASURED else known + _PACE_WEIGHT * (pace - known)
        self._paces[writer] = (smoothed, now)
