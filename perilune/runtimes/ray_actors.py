"""A role's process as a Ray actor, on either kind of Ray."""

import contextlib
import copy
import os
import signal
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any
from unittest import mock

from perilune.runtimes.hosting import Host, Identity
from perilune_core.allocator import keep_freed_memory

# Ray's daemons must outlive a signal sent to the whole process group, or nothing could be saved.
_STOP_SIGNALS = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}

QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
}


class Actor:
    def __init__(self, settle: Callable[..., str], *arguments: Any) -> None:
        """`settle` makes the process fit for a role, and gives the name of its node."""
        with contextlib.suppress(PermissionError):
            os.setpgid(0, 0)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)
        keep_freed_memory()
        self._host = Host(settle(*arguments))

    def call(self, method: str, *arguments: Any) -> Any:
        return self._host(method, *arguments)


class RayProcess:
    def __init__(self, actor: Any, on_kill: Callable[[Identity | None], None]) -> None:
        self._actor, self._on_kill = actor, on_kill

    def call(self, method: str, *arguments: Any) -> Future[Any]:
        result: Future[Any] = Future()

        def deliver(done: Future[Any]) -> None:
            if error := done.exception():
                result.set_exception(error)
            else:  # a copy, since Ray's arrays point into its small object store
                result.set_result(copy.deepcopy(done.result()))

        self._actor.call.remote(method, *arguments).future().add_done_callback(deliver)
        return result

    def kill(self, identity: Identity | None) -> None:
        import ray

        self._on_kill(identity)
        ray.kill(self._actor)


@contextlib.contextmanager
def starting_ray() -> Iterator[None]:
    """Keeps Ray's death notices and signal handlers out, and signals from the processes it starts.

    Ray's native handler for SIGTERM would abort this process 3 s later, in the middle of saving.
    """
    import ray

    handlers = {number: signal.getsignal(number) for number in _STOP_SIGNALS}
    before = signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
    try:
        with (
            # Ray puts the working directory on each worker's import path, and that may be a
            # stranger's run folder.
            contextlib.chdir(sys.prefix),
            mock.patch.object(signal, "signal"),
            mock.patch.object(ray._private.worker, "listen_error_messages", create=True),
        ):
            yield
    finally:
        with contextlib.suppress(ValueError):  # only the main thread has handlers
            for number, handler in handlers.items():
                signal.signal(number, handler)
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
