"""How a role is run: in short slices, by a host that the supervisor calls."""

import contextlib
import os
import socket
import time
import traceback
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, NamedTuple, Protocol

import psutil
from threadpoolctl import threadpool_limits

from perilune_core.background import background
from perilune_core.errors import RunFailed
from perilune_core.reports import Role


class Failure(NamedTuple):
    """An exception in a role, as text. `final` says that a restart would not help."""

    summary: str
    traceback: str
    final: bool
    report: Any = None  # of the slice that it cut short


class Identity(NamedTuple):
    node: str
    pid: int


class Slice(NamedTuple):
    report: Any
    memory_bytes: int


class Host:
    """Holds one role. With no threads of its own, a slice that does not return is a hang."""

    _role: Role

    def __init__(self, node: str) -> None:
        self._node, self._process = node, psutil.Process()

    def __call__(self, method: str, *arguments: Any) -> Any:
        try:
            return getattr(self if hasattr(self, method) else self._role, method)(*arguments)
        except Exception as error:
            final = isinstance(error, RunFailed)
            summary = str(error) if final else f"{type(error).__name__}: {error}"
            failure = Failure(summary, traceback.format_exc(), final)
        if method == "run" and not final:
            with contextlib.suppress(Exception):
                return failure._replace(report=self._role.report())
        return failure

    def identify(self) -> Identity:
        return Identity(self._node, os.getpid())

    def start(self, make_role: Callable[[], Role]) -> None:
        threadpool_limits(1, "blas")  # NumPy's products here are far too small to share out
        self._role = make_role()

    def run(self, seconds: float, steps: float) -> Slice:
        end = time.monotonic() + seconds
        while steps > 0 and time.monotonic() < end and self._role.step():
            steps -= 1
        return Slice(self._role.report(), self._process.memory_info().rss)


class Process(Protocol):
    def call(self, method: str, *arguments: Any) -> Future[Any]:
        """Calls run in order. A future raises only if the process has died, or Ray has failed."""

    def kill(self, identity: Identity | None) -> None: ...


class Runtime(Protocol):
    local: bool

    def spawn(self, role: str) -> Process: ...

    def lacks(self, role: str) -> tuple[str, int] | None:
        """What this role's processes may wait for, and how many of them surely do."""

    def request(self, cpus: int) -> None:
        """Say how many CPUs the run is short of."""


class OneMachine:
    """It has room for any number of processes, which share its cores."""

    def lacks(self, role: str) -> tuple[str, int] | None:
        return None

    def request(self, cpus: int) -> None:
        pass


class LocalRuntime(OneMachine):
    """Every role in this process, taking turns by steps and never by the clock."""

    local = True

    def spawn(self, role: str) -> Process:
        return _LocalProcess()


class _LocalProcess:
    def __init__(self) -> None:
        self._host = Host(socket.gethostname())

    def call(self, method: str, *arguments: Any) -> Future[Any]:
        return background(inline=True).submit(self._host, method, *arguments)

    def kill(self, identity: Identity | None) -> None:
        pass
