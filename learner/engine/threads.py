"""Gives the learner only as many threads as other work leaves cores for.

Threads that share a product wait for each other by spinning. With a core each that is the quickest
way, but once one of them is put off its core the rest spin for nothing, and the speed collapses.
"""

import time

import torch

from perilune_core import machine

LOOK_SECONDS = 0.3


class ThreadGovernor:
    def __init__(self, most: int) -> None:
        self._most = most
        self._last = self._look()

    def adjust(self) -> None:
        if self._most > 1 and time.monotonic() - self._last[0] > LOOK_SECONDS:
            before, self._last = self._last, self._look()
            seconds, idle, busy = (now - then for now, then in zip(self._last, before, strict=True))
            # Only the products' own time counts as free: the feed's threads need a core too.
            free_cores = (idle + busy * torch.get_num_threads()) / seconds
            torch.set_num_threads(max(1, min(self._most, int(free_cores + 0.4))))

    def _look(self) -> tuple[float, float, float]:
        return time.monotonic(), machine.idle_seconds(), time.thread_time()
