"""What is known of a run right now. `status`, the metrics and the progress bar all read this."""

import time
from collections import deque
from typing import Any

from pydantic import BaseModel

from perilune import sizing
from perilune_core import machine
from perilune_core.errors import BadInput
from perilune_core.reports import LearnerReport, WorkerReport
from perilune_core.settings import MAX_WORKERS, RunSettings
from replay_server.stubs import replay_pb2 as pb

_FEW_CORES = 0.25
_THROUGHPUT_POINTS = 400


class Totals(BaseModel):
    """Counters that never fall while a run lives, and that a checkpoint carries over."""

    env_steps: int = 0
    updates: int = 0
    episodes: int = 0
    seconds: float = 0.0
    learning_seconds: float = 0.0
    learner_waited_seconds: float = 0.0
    workers_waited_seconds: float = 0.0
    evaluations_skipped: int = 0
    rows_lost: int = 0
    updates_lost: int = 0
    restarts: dict[str, int] = {"worker": 0, "learner": 0, "replay": 0, "evaluator": 0}


class Ledger:
    """The supervisor's thread writes it. Others only read, or call `scale`."""

    def __init__(
        self, settings: RunSettings, totals: Totals, began: float, starts: int = 1
    ) -> None:
        self.settings, self.totals, self.starts = settings, totals, starts
        # The steps and updates that the ratio counts from.
        self.anchor = (settings.replay.warmup_steps, 0)
        self._origin = began - totals.seconds
        self.status = "running"
        self.table: pb.Stats | None = None
        self.losses: dict[str, float] = {}
        self.hardware: dict[str, str | int] = {}
        self.evaluations: list[dict[str, Any]] = []
        self.q_samples: dict[str, Any] = {}
        self.best_return: float | None = None
        self.processes: list[dict[str, Any]] = []
        self.unplaced: str | None = None
        self.on_cluster = self.held_for_evaluator = False
        self._worker_waited = 0.0  # of a worker on average
        self._workers_cpu = 0.0
        self.checkpointed_at: float | None = None
        self.rates: dict[str, float] = {}
        self.throughput: list[tuple[float, float, float]] = []  # seconds, steps/s, updates/s
        self._throughput_every = 1.0
        self._history: deque[tuple[float, dict[str, float]]] = deque()

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._origin

    @property
    def evaluation(self) -> dict[str, Any]:
        return self.evaluations[-1] if self.evaluations else {}

    def count_seconds_from(self, logged: float) -> None:
        """A snapshot may have been scored after its checkpoint. Time must not then run back."""
        self._origin -= max(0.0, logged - self.totals.seconds)

    def scale(self, count: int, auto: bool) -> None:
        """Any thread may ask. The supervisor then hires or retires."""
        if count > MAX_WORKERS:
            raise BadInput(f"a run can have {MAX_WORKERS:,} workers at most")
        if auto and not count:
            raise BadInput("a run with no workers of its own cannot choose their number")
        if auto and not self.settings.replay.updates_per_step:
            raise BadInput(
                "with the replay ratio off the learner never waits, so `auto` has nothing to go "
                "by: give a number of workers"
            )
        workers = self.settings.workers.model_copy(update={"count": count, "auto": auto})
        if workers != self.settings.workers:
            self.settings = self.settings.model_copy(update={"workers": workers})

    def note_worker(self, report: WorkerReport) -> None:
        self.totals.episodes += report.episodes
        self.totals.workers_waited_seconds += report.waited_seconds
        self._workers_cpu += report.cpu_seconds
        self._worker_waited += report.waited_seconds / max(1, self.workers)

    def note_learner(self, report: LearnerReport) -> None:
        self.totals.updates = max(self.totals.updates, report.updates)
        self.totals.env_steps = max(self.totals.env_steps, report.env_steps)  # the poll may lag
        self.totals.learning_seconds += report.seconds
        self.totals.learner_waited_seconds += report.waited_seconds
        self.losses, self.hardware = report.losses, report.hardware

    def note_table(self, stats: pb.Stats) -> None:
        totals, now = self.totals, time.monotonic()
        self.table = stats
        totals.env_steps = max(totals.env_steps, stats.env_steps)
        totals.updates = max(totals.updates, stats.updates)
        counters = {
            "env_steps": totals.env_steps,
            "updates": totals.updates,
            "learner_waiting": totals.learner_waited_seconds,
            "workers_waiting": self._worker_waited,
            "workers_cores": self._workers_cpu,
            "idle_cores": machine.idle_seconds(),
        }
        self._history.append((now, counters))
        while now - self._history[0][0] > sizing.RATE_WINDOW_SECONDS:
            self._history.popleft()
        then, earlier = self._history[0]
        if now - then > 1:
            self.rates = {name: (counters[name] - earlier[name]) / (now - then) for name in earlier}
            self._note_throughput()

    def _note_throughput(self) -> None:
        """A long run's points grow further apart, not more numerous."""
        points, rates = self.throughput, self.rates
        if not points or self.seconds - points[-1][0] >= self._throughput_every:
            if len(points) >= _THROUGHPUT_POINTS:
                points, self._throughput_every = points[::2], 2 * self._throughput_every
            self.throughput = [*points, (self.seconds, rates["env_steps"], rates["updates"])]

    @property
    def workers(self) -> int:
        return sum(process["role"] == "worker" for process in self.processes)

    @property
    def replay_ratio(self) -> float | None:
        steps = self.totals.env_steps - self.anchor[0]
        return (self.totals.updates - self.anchor[1]) / steps if steps > 0 else None

    @property
    def policy_lag(self) -> int | None:
        return self.table.policy_lag if self.table and self.table.HasField("policy_lag") else None

    @property
    def bottleneck(self) -> str:
        return sizing.bottleneck(self)

    @property
    def cores_are_busy(self) -> bool:
        """Environments that mostly wait, as for an outside simulator, need no free core."""
        computing = self.rates.get("workers_cores", 0) > _FEW_CORES
        return not self.on_cluster and computing and self.rates["idle_cores"] < _FEW_CORES

    def summary(self) -> dict[str, Any]:
        """The part of the status that still holds once the run has ended."""
        totals = self.totals.model_copy(update={"seconds": round(self.seconds, 2)})
        speed = totals.updates / totals.learning_seconds if totals.learning_seconds else None
        return {
            "status": self.status,
            **totals.model_dump(),
            "total_steps": self.settings.steps,
            "updates_per_second": speed,
            "replay_rows": self.table.rows if self.table else 0,
            "replay_ratio": self.replay_ratio,
            "max_policy_lag": self.table.max_policy_lag if self.table else None,
            "best_return": self.best_return,
            "evaluation": self.evaluation,
        }

    def live_status(self) -> dict[str, Any]:
        return self.summary() | {
            "workers": self.workers,
            "workers_wanted": self.settings.workers.count,
            "unplaced": self.unplaced,
            "bottleneck": self.bottleneck,
            "advice": sizing.advice(self),
            "policy_lag": self.policy_lag,
            "env_steps_per_second": self.rates.get("env_steps"),
            "updates_per_second": self.rates.get("updates"),
            "processes": self.processes,
        }
