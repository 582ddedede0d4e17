"""The run's workers: as many as are wanted, each knowing its share of the work."""

import itertools
import time
from collections.abc import Callable
from functools import partial

from perilune import roles, sizing
from perilune.crew import Crew, Member
from perilune.ledger import Ledger
from perilune.replay_site import ReplaySite
from perilune_core import machine
from perilune_core.reports import Role, WorkerReport
from perilune_core.settings import WorkerSettings
from perilune_core.spaces import Spaces

# A worker whose environments each took this many steps was not born to crash.
SURVIVED_STEPS = 20
MAX_GROWTH_BYTES = 2e9


def allowed_growth(workers: WorkerSettings) -> float:
    """In bytes, for a process that runs environments."""
    share = min(MAX_GROWTH_BYTES, machine.memory_bytes() / 2 / (workers.count + 1))
    return workers.max_growth_mb * 1e6 if workers.max_growth_mb else share


class Workforce:
    def __init__(self, crew: Crew, ledger: Ledger, spaces: Spaces, site: ReplaySite) -> None:
        self._crew, self._ledger, self._spaces, self._site = crew, ledger, spaces, site
        self._lives = itertools.count()
        self._steady_since = time.monotonic()
        self.members: list[Member] = []
        self.adjust()

    def adjust(self) -> bool:
        """Hire or retire to the count that is wanted. Says whether that has changed."""
        ledger = self._ledger
        if not all(member.started or member.lacks for member in self.members):
            self._steady_since = time.monotonic()
        steady = time.monotonic() - self._steady_since > sizing.SETTLE_SECONDS
        if ledger.settings.workers.auto and steady:
            ledger.scale(sizing.automatic_count(ledger), auto=True)
        count = ledger.settings.workers.count
        if count == len(self.members):
            return False
        while len(self.members) > count:
            self._crew.retire(self.members.pop())
        for member in self.members:
            member.call("share_with", count)
        while len(self.members) < count:
            self.members.append(self._crew.add(self._worker(len(self.members))))
        self._steady_since = time.monotonic()
        return True

    def _worker(self, index: int) -> Member:
        ledger, writer = self._ledger, ""

        def make() -> Callable[[], Role]:
            nonlocal writer
            life = (ledger.starts, next(self._lives))
            writer = f"worker-{index}-{life[0]}-{life[1]}"
            return partial(
                roles.worker, ledger.settings, self._spaces, self._site.server, writer, index, life
            )

        def hear(report: WorkerReport) -> bool:
            ledger.note_worker(report)
            if report.steps >= SURVIVED_STEPS * ledger.settings.envs_per_worker():
                member.deaths = 0
            return report.episodes > 0

        member = Member(
            "worker",
            f"worker {index}",
            make,
            ledger.settings.workers.hang_seconds,
            hear,
            lambda: self._site.keeper.release(writer),
            allowed_growth(ledger.settings.workers),
        )
        return member
