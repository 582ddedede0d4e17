"""Keeps the roles running: hands out slices, and replaces a process that dies, hangs or leaks."""

import math
import time
from collections import Counter, deque
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

from perilune.runtimes.hosting import Failure, Identity, Process, Runtime, Slice
from perilune_core.errors import RunFailed
from perilune_core.reports import Role

SLICE_SECONDS, MAX_SLICE_SECONDS, LOCAL_SLICE_STEPS = 0.4, 2.0, 100
# In a large crew, workers get longer slices, so that the supervisor makes about this many calls.
CALLS_PER_SECOND = 50
# A process that has not begun by then may have no place. Where only other jobs could be in its
# way, it may just be slow to start, and gets longer.
PLACEMENT_SECONDS, OVERDUE_SECONDS = 3.0, 15.0
# Starting Python takes long when dozens of processes do it at once.
SPAWN_SECONDS = 300.0
IDLE_PING_SECONDS = 1.0
# A role is given up after this many faults with no progress between them. A death may be nobody's
# fault, so deaths are counted apart, and are more readily forgiven.
MAX_STRIKES, MAX_DEATHS = 3, 6
# Working for this long is progress too, even if no episode has ended.
STEADY_SECONDS = 300.0


class Fault(NamedTuple):
    cause: str
    summary: str
    traceback: str = ""


@dataclass(eq=False)
class Member:
    """One place in the crew, which one process after another may fill."""

    role: str
    name: str
    make: Callable[[], Callable[[], Role]]  # called for each new process
    hang_seconds: float
    on_report: Callable[[Any], bool] = lambda _: True  # says whether the report shows progress
    on_lost: Callable[[], None] = lambda: None
    max_growth_bytes: float = math.inf
    busy: bool = True  # whether it wants slices
    replaceable: bool = True

    process: Process | None = None
    identity: Identity | None = None
    lacks: str | None = None  # what it waits for, to be placed
    started: bool = False
    strikes: int = 0
    deaths: int = 0
    slices: int = 0  # asked for and not yet back
    launched: float = 0.0
    heard: float = 0.0
    first_memory: int | None = None
    pending: deque[tuple[Future[Any], Callable[[Any], Fault | None]]] = field(default_factory=deque)

    def call(
        self, method: str, *arguments: Any, then: Callable[[Any], Any] = lambda _: None
    ) -> None:
        """`then` gets the result in `Crew.tend`, unless the process is lost first."""
        assert self.process is not None
        if not self.pending:
            self.heard = time.monotonic()
        self.pending.append((self.process.call(method, *arguments), then))


def describe_waiting(members: list[Member]) -> str | None:
    kinds = Counter((member.role, member.lacks) for member in members)
    parts = [
        f"{count} {role}s wait for {lack}" if count > 1 else f"1 {role} waits for {lack}"
        for (role, lack), count in kinds.items()
    ]
    return f"the cluster has no room: {'; '.join(parts)}" if parts else None


class Crew:
    def __init__(self, runtime: Runtime, on_fault: Callable[[Member, Fault], None]) -> None:
        self._runtime, self._on_fault = runtime, on_fault
        self.members: list[Member] = []

    def add(self, member: Member) -> Member:
        self.members.append(member)
        self._launch(member)
        return member

    def tend(self, seconds: float) -> None:
        """Take in what has come back, waiting this long at most for the first of it."""
        for member in self.members:
            self._occupy(member)
        heads = [member.pending[0][0] for member in self.members if member.pending]
        if heads:
            wait(heads, seconds, FIRST_COMPLETED)
        else:
            time.sleep(seconds)
        for member in self.members:
            if fault := self._hear(member):
                self._replace(member, fault)
        self.members = [member for member in self.members if member.process]

    def unplaced(self) -> list[Member]:
        """Those with no room in the cluster. Its autoscaler is told, and they wait unharmed."""
        now, lacks, counted = time.monotonic(), cache(self._runtime.lacks), Counter[str]()
        for member in reversed(self.members):
            waited = 0 if member.identity else now - member.launched
            what, certain = (waited > PLACEMENT_SECONDS and lacks(member.role)) or (None, 0)
            counted[member.role] += what is not None
            sure = counted[member.role] <= certain or waited > OVERDUE_SECONDS
            member.lacks = what if sure else None
            member.heard = now if member.lacks else member.heard
        waiting = [member for member in self.members if member.lacks]
        self._runtime.request(sum(member.role == "worker" for member in waiting))
        return waiting

    def retire(self, member: Member) -> None:
        """Close its role. It has gone once its `process` is None."""
        if not member.replaceable:
            return
        member.busy = member.replaceable = False
        if member.started or (member.identity and member.role == "worker"):  # it may hold rows
            member.call("close", then=lambda _: self._kill(member))
        else:
            self._kill(member)

    def _launch(self, member: Member) -> None:
        def identified(identity: Identity) -> None:
            member.identity = identity

        def started(_: None) -> None:
            member.started = True

        member.process = self._runtime.spawn(member.role)
        member.launched, member.slices = time.monotonic(), 0
        member.call("identify", then=identified)
        member.call("start", member.make(), then=started)

    def _occupy(self, member: Member) -> None:
        if member.process is None or not member.replaceable:
            return

        def ran(result: Slice) -> Fault | None:
            member.slices -= 1
            steady = time.monotonic() - member.launched > STEADY_SECONDS
            if member.on_report(result.report) or (steady and member.role == "worker"):
                member.strikes = member.deaths = 0
            member.first_memory = member.first_memory or result.memory_bytes
            growth = result.memory_bytes - member.first_memory
            if not self._runtime.local and growth > member.max_growth_bytes:
                return Fault("leaked", f"grew by {growth / 1e6:,.0f} MB (workers.max_growth_mb)")
            return None

        # One slice runs while the next waits, so that no role ever waits for the supervisor.
        depth = 1 if self._runtime.local else 2
        while member.busy and member.slices < depth:
            member.slices += 1
            member.call("run", *self._slice(member), then=ran)
        if not member.pending and time.monotonic() - member.heard > IDLE_PING_SECONDS:
            member.call("identify")

    def _slice(self, member: Member) -> tuple[float, float]:
        """Its most seconds and steps."""
        if self._runtime.local:
            return math.inf, LOCAL_SLICE_STEPS
        crowded = len(self.members) / CALLS_PER_SECOND if member.role == "worker" else 0
        return min(max(SLICE_SECONDS, crowded), MAX_SLICE_SECONDS), math.inf

    def _hear(self, member: Member) -> Fault | None:
        while member.pending and member.pending[0][0].done():
            future, then = member.pending.popleft()
            member.heard = time.monotonic()
            if error := future.exception():  # Ray's own words may name a full disk or memory
                said = f"{type(error).__name__}: {error}\n"
                return Fault("died", "died: it was killed, or it crashed in native code", said)
            result = future.result()
            if isinstance(result, Failure):
                if result.report is not None and member.on_report(result.report):
                    member.strikes = member.deaths = 0
                cause = "final" if result.final else "raised"
                return Fault(cause, result.summary, result.traceback)
            if fault := then(result):
                return fault
        allowed = member.hang_seconds if member.identity else SPAWN_SECONDS
        if member.pending and time.monotonic() - member.heard > allowed + MAX_SLICE_SECONDS:
            return Fault("hung", f"did not answer for {allowed:.0f} s (workers.hang_seconds)")
        return None

    def _replace(self, member: Member, fault: Fault) -> None:
        at_work = member.busy or not member.started
        self._kill(member)
        member.on_lost()
        if fault.cause == "final":
            raise RunFailed(fault.summary)
        if not member.replaceable:
            return
        if fault.cause != "died":
            member.strikes += 1
        elif at_work:
            member.deaths += 1
        if member.strikes >= MAX_STRIKES or member.deaths >= MAX_DEATHS:
            how = "" if fault.cause == "raised" else f" It {fault.summary}."
            said = f"{member.name} fails each time that it is started.{how}\n{fault.traceback}"
            raise RunFailed(said.rstrip())
        self._on_fault(member, fault)
        self._launch(member)

    def _kill(self, member: Member) -> None:
        if member.process is not None:
            member.process.kill(member.identity)
        member.process = member.identity = member.first_memory = None
        member.started = False
        member.pending.clear()
