"""The supervisor: starts the roles, carries what passes between them, and ends the run."""

import contextlib
import itertools
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial

from perilune import config, roles
from perilune.checkpoints import Checkpoints
from perilune.crew import Crew, Fault, Member, describe_waiting
from perilune.ledger import Ledger
from perilune.prefill import prefill_rows
from perilune.progress import Display
from perilune.replay_site import ReplaySite
from perilune.run_folder import RunFolder
from perilune.runtimes.hosting import Runtime
from perilune.saver import Saver
from perilune.scoreboard import Scoreboard
from perilune.summary import write_summary
from perilune.workforce import Workforce, allowed_growth
from perilune_core.errors import RunFailed
from perilune_core.files import Record
from perilune_core.reports import LearnerReport, LearnerState, Role
from perilune_core.seeds import SELECTION_SEEDS
from perilune_core.settings import RunSettings
from perilune_core.spaces import Spaces
from perilune_core.weights import Snapshot
from replay_server.rpc import Refused, Unavailable
from replay_server.stubs import replay_pb2 as pb

POLL_SECONDS = 0.4
# The learner and the server run no user code, and a large update may be slow.
SERVICE_HANG_SECONDS = 120.0
CLOSE_SECONDS = 10.0
UNREACHABLE_SECONDS = 5.0
# After a request to stop, how long the last snapshot's score is waited for.
LAST_SCORE_SECONDS = 20.0
MAX_FAULT_LOG_BYTES = 10_000_000


@dataclass(frozen=True)
class Start:
    """Where a run begins: at nothing, or at a checkpoint."""

    checkpoints: Checkpoints
    learner: LearnerState
    counters: pb.TableState
    unscored: list[Snapshot]

    @classmethod
    def fresh(cls, checkpoints: Checkpoints, settings: RunSettings) -> "Start":
        counters = pb.TableState(anchor_steps=settings.replay.warmup_steps)
        return cls(checkpoints, LearnerState(), counters, [])


class Supervisor:
    def __init__(
        self,
        ledger: Ledger,
        spaces: Spaces,
        folder: RunFolder,
        runtime: Runtime,
        site: ReplaySite,
        start: Start,
        display: Display,
    ) -> None:
        self._ledger, self._settings, self._spaces = ledger, ledger.settings, spaces
        self._folder, self._site, self._start, self._display = folder, site, start, display
        self._board = Scoreboard(folder, ledger, start.learner.env_steps, start.unscored)
        self._saver = Saver(start.checkpoints, site.keeper, ledger, spaces, runtime.local)
        self._saved = start.learner  # what a new learner starts from
        self._learned_steps = start.learner.env_steps
        self._saving = self._scoring = self._ending = self._table_open = False
        self._polled_at, self._reached_at = 0.0, time.monotonic()
        ledger.anchor = (start.counters.anchor_steps, start.counters.anchor_updates)
        self._incarnations = itertools.count(1)

        self._crew = crew = Crew(runtime, self._note_fault)
        self._patience = patience = max(SERVICE_HANG_SECONDS, self._settings.workers.hang_seconds)
        self._learner = crew.add(
            Member(
                "learner",
                "the learner",
                self._make_learner,
                patience,
                self._hear_learner,
                self._lose_learner,
            )
        )
        self._server = None
        if make_server := site.make_server:
            self._server = crew.add(
                Member("replay", "the replay server", lambda: make_server, patience, busy=False)
            )
        self._workforce = Workforce(crew, ledger, spaces, site)
        self._evaluator = Member(
            "evaluator",
            "the evaluator",
            lambda: partial(roles.evaluator, self._settings, spaces),
            self._settings.workers.hang_seconds,
            self._hear_evaluator,
            self._lose_evaluator,
            allowed_growth(self._settings.workers),
        )
        if self._settings.evaluation.episodes:
            crew.add(self._evaluator)

    def run(self, stop_requests: Callable[[], int], hearers: list[Callable[[Record], None]]) -> str:
        """Returns "finished" or "stopped", having saved; or saves what is sound and raises."""
        self._hearers = hearers
        try:
            self._tend_until(lambda: self._is_finished() or stop_requests() > 0)
        except RunFailed:
            if self._learner.started and self._table_open:
                with contextlib.suppress(RunFailed):
                    self._wind_down()
            self._saver.finish()
            raise
        status = "finished" if self._is_finished() else "stopped"
        self._wind_down()
        patience = LAST_SCORE_SECONDS if status == "stopped" else float("inf")
        allowed = int(status == "stopped")
        self._tend_until(lambda: not self._board.unscored or stop_requests() > allowed, patience)
        self._retire([self._evaluator])
        return "stopped" if self._board.unscored else status

    def _is_finished(self) -> bool:
        return self._learned_steps >= self._settings.steps or self._board.reached is not None

    def _wind_down(self) -> None:
        """Have the workers send their last rows, and take the last checkpoint."""
        self._ending, self._learner.busy = True, False
        self._retire([member for member in self._crew.members if member.role == "worker"])
        deadline = time.monotonic() + SERVICE_HANG_SECONDS
        while time.monotonic() < deadline:  # more than once only if a process dies meanwhile
            self._tend_until(lambda: self._table_open and not self._saving, CLOSE_SECONDS)
            self._saver.finish()
            self._request_save()
            self._tend_until(lambda: not self._saving or bool(self._learner.lacks))
            if self._saving:  # no learner is coming, so its last known state stands
                self._saver.begin(self._saved, list(self._board.unscored))
            if self._saver.finish():
                self._poll()
                return
        raise RunFailed("the replay server is out of reach, so the last checkpoint was not taken")

    def _retire(self, members: list[Member]) -> None:
        for member in members:
            self._crew.retire(member)
        self._tend_until(lambda: not any(member.process for member in members), CLOSE_SECONDS)

    def _tend_until(self, done: Callable[[], bool], seconds: float = float("inf")) -> None:
        deadline = time.monotonic() + seconds
        while not done() and time.monotonic() < deadline:
            if time.monotonic() - self._polled_at > POLL_SECONDS or not self._table_open:
                self._poll()
            if not self._ending:
                self._ledger.held_for_evaluator = self._board.is_full
                self._learner.busy = not self._board.is_full
                if self._table_open and self._learner.started and self._saver.is_due():
                    self._request_save()
            if self._board.unscored and not self._scoring and self._evaluator.started:
                seeds = SELECTION_SEEDS[: self._settings.evaluation.episodes]
                snapshot, rated = self._board.unscored[0], "elo" in self._ledger.evaluation
                rivals = self._folder.rivals(snapshot.env_steps) if rated else []
                self._evaluator.call("begin", snapshot.weights, seeds, rivals)
                self._scoring = True
            self._evaluator.busy = self._scoring
            self._crew.tend(POLL_SECONDS)

    def _poll(self) -> None:
        ledger, self._polled_at = self._ledger, time.monotonic()
        self._note_crew()
        try:
            if self._server and not self._server.started:
                self._table_open, self._reached_at = False, time.monotonic()
            else:
                stats = self._site.keeper.stats()
                ledger.note_table(stats if stats.open else self._restore_table())
                self._table_open, self._reached_at = True, time.monotonic()
                if self._server:
                    self._server.strikes = self._server.deaths = 0
        except Unavailable as error:
            self._table_open = False
            # Longer than a frozen server of our own takes to be replaced.
            if time.monotonic() - self._reached_at > self._patience + CLOSE_SECONDS:
                raise RunFailed(f"the replay server stays out of reach: {error}") from error
            if time.monotonic() - self._reached_at > UNREACHABLE_SECONDS:
                self._display.warn_once(f"the replay server is out of reach: {error}")
        except Refused as refusal:
            raise RunFailed(f"the replay server refused this run: {refusal}") from refusal
        self._display.refresh()

    def _note_crew(self) -> None:
        ledger = self._ledger
        if not self._ending and self._workforce.adjust():
            self._display.say(f"workers  {ledger.settings.workers.count}")
        if ledger.settings is not self._settings:  # so that a resume keeps the count
            self._settings = ledger.settings
            self._folder.write(self._folder.config, config.to_yaml(self._settings).encode())
        ledger.processes = [
            {"role": member.role, **member.identity._asdict()}
            for member in self._crew.members
            if member.started and member.identity
        ]
        before, ledger.unplaced = ledger.unplaced, describe_waiting(self._crew.unplaced())
        if ledger.unplaced and ledger.unplaced != before:
            self._display.warn(ledger.unplaced)

    def _restore_table(self) -> pb.Stats:
        self._saver.finish()
        totals, before, counters = self._ledger.totals, self._ledger.table, self._start.counters
        counters.env_steps = totals.env_steps
        counters.updates = totals.updates
        store, prefill = self._start.checkpoints, prefill_rows(self._settings, self._spaces)
        stats = self._site.keeper.restore(store, counters, self._display.warn, prefill)
        if self._settings.algorithm.rounds():
            return stats
        if stats.capacity < min(self._settings.replay.capacity, self._settings.steps):
            self._display.warn_once(f"the replay server keeps only {stats.capacity:,} rows")
        if before is not None:
            unseen = stats.env_steps - before.env_steps  # taken since the last poll
            lost = max(before.end_id + unseen - stats.end_id, before.rows - stats.rows, 0)
            totals.rows_lost += lost
            self._display.warn(
                f"the replay server is back with {stats.rows:,} rows; {lost:,} were lost"
            )
        return stats

    def _note_fault(self, member: Member, fault: Fault) -> None:
        self._ledger.totals.restarts[member.role] += 1
        what = f"{member.name} {'raised ' * (fault.cause == 'raised')}{fault.summary}"
        self._display.warn(f"{what.splitlines()[0]}. Starting it again.")
        entry = f"{datetime.now():%F %T} {what}\n{fault.traceback}".encode(errors="replace")
        self._folder.append(self._folder.faults, entry, MAX_FAULT_LOG_BYTES)

    def _make_learner(self) -> Callable[[], Role]:
        """A new learner has the saved networks, but counts on from where the run stands."""
        start = replace(
            self._saved, updates=self._ledger.totals.updates, env_steps=self._learned_steps
        )
        self._ledger.totals.updates_lost += start.updates - self._saved.updates
        self._saved = start
        incarnation = next(self._incarnations)
        return partial(
            roles.learner, self._settings, self._spaces, self._site.server, incarnation, start
        )

    def _hear_learner(self, report: LearnerReport) -> bool:
        self._ledger.note_learner(report)
        self._saved = report.state or self._saved
        self._learned_steps = max(self._learned_steps, report.env_steps)
        for snapshot in report.snapshots:
            self._board.offer(snapshot)
        return bool(report.losses)

    def _lose_learner(self) -> None:
        self._saving = False
        with contextlib.suppress(Unavailable, Refused):  # it may have published since the last poll
            if self._table_open and (stats := self._site.keeper.stats()).open:
                self._ledger.note_table(stats)

    def _request_save(self) -> None:
        def saved(result: tuple[LearnerReport, Snapshot]) -> None:
            report, snapshot = result
            self._hear_learner(report)
            self._board.keep_as_last(snapshot)
            if self._ending:
                self._board.offer(snapshot)
            write_summary(self._folder, self._ledger)
            self._saver.begin(self._saved, list(self._board.unscored))
            self._saving = False

        if not self._saving:
            self._saving = True
            self._learner.call("save", self._ending, then=saved)

    def _hear_evaluator(self, scores: Record | None) -> bool:
        if scores:
            self._scoring = False
            self._display.show_evaluation(line := self._board.score(scores))
            for hear in self._hearers:
                hear(line)
        return scores is not None

    def _lose_evaluator(self) -> None:
        self._scoring = False
