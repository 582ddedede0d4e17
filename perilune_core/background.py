"""Work beside the main thread, which a local run does on the spot so that it repeats exactly."""

from collections.abc import Callable, Generator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")


class _Inline(Executor):
    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        future: Future[T] = Future()
        try:
            future.set_result(fn(*args, **kwargs))
        except Exception as error:
            future.set_exception(error)
        return future


def finished(work: Generator[None, None, T]) -> T:
    """The result of work that yields so that it can be done in slices."""
    while True:
        try:
            next(work)
        except StopIteration as done:
            return done.value


def background(inline: bool) -> Executor:
    return _Inline() if inline else ThreadPoolExecutor(max_workers=1)
