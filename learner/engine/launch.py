"""Three ways to run the same few updates again and again on the same input tensor."""

from collections.abc import Callable

import torch
from torch import Tensor

from .tape import Tape

Results = dict[str, Tensor]
Launch = Callable[[], Results]


def plain(updates: Launch) -> Launch:
    return updates


def taped(updates: Launch) -> Launch:
    tape: Tape | None = None

    def launch() -> Results:
        nonlocal tape
        if tape is None:
            tape = Tape(updates)
        else:
            tape.replay()
        return tape.result

    return launch


def graphed(updates: Launch) -> Launch:
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()  # type: ignore[no-untyped-call]
    results: Results = {}

    def launch() -> Results:
        if results:
            graph.replay()
            return results
        # Capture wants a warm-up on its own stream and runs nothing itself, so the warm-up is
        # this launch's real work.
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            first = updates()
        torch.cuda.current_stream().wait_stream(stream)
        # thread_local: the prefetching thread goes on pinning memory meanwhile.
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            results.update(updates())
        return first

    return launch
