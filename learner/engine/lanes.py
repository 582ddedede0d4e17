"""Two updates at once on a CPU, each on a thread of its own.

Threads that share one product meet at every kernel, and gain little. Lanes meet once in many
updates. The price is that an update starts before the one ahead of it has moved the weights.
"""

import contextlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch

T = TypeVar("T")
_SECOND_LANE = ThreadPoolExecutor(1, "lane")


@contextlib.contextmanager
def denormals_flushed() -> Iterator[None]:
    """Adam's moments for a silent unit decay into denormals, which many CPUs handle slowly.

    Threads that torch starts meanwhile keep the setting. This thread may also step environments.
    """
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


def overlapped(update: Callable[[int, int], T], indices: range) -> list[T]:
    """`update(lane, index)` for each index, begun in order. The lanes share torch's threads."""
    waiting, results, threads = iter(indices), {}, torch.get_num_threads()

    @denormals_flushed()
    def drive(lane: int) -> None:
        torch.set_num_threads(threads // 2)
        for index in waiting:
            results[index] = update(lane, index)

    second = _SECOND_LANE.submit(drive, 1)
    try:
        drive(0)
    finally:
        second.result()
        torch.set_num_threads(threads)
    return [results[index] for index in indices]
