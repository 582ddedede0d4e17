"""Snapshots on their way through the evaluator, and the policies and the log that come of them."""

import json
from collections import deque
from dataclasses import replace

from perilune.ledger import Ledger
from perilune.run_folder import RunFolder
from perilune_core.errors import BadInput
from perilune_core.files import Record
from perilune_core.weights import Snapshot

# With this many waiting, and skipping off, the learner is held back.
MAX_WAITING = 8
MAX_KEPT_SNAPSHOTS = 64
# Shares of the run at which a snapshot is kept too, for its progression.
MILESTONES = (0.0, 0.1, 0.25, 0.5)


class Scoreboard:
    """Opens the folder as it was at `env_steps`: what the run logged after that is cut away."""

    def __init__(
        self, folder: RunFolder, ledger: Ledger, env_steps: int, unscored: list[Snapshot]
    ) -> None:
        self._folder, self._ledger, self._settings = folder, ledger, ledger.settings
        lines = [line for line in folder.read_evaluations() if line["env_steps"] <= env_steps]
        folder.write(folder.evaluations, b"".join(map(_encoded, lines)))
        for steps in folder.snapshot_steps():
            if steps > env_steps:
                folder.remove(folder.policy_path(str(steps)))
        ledger.evaluations = lines
        ledger.count_seconds_from(ledger.evaluation.get("seconds", 0.0))
        logged = ledger.evaluation.get("env_steps", -1)
        waiting = unscored if self._settings.evaluation.episodes else []
        self.unscored = deque(snapshot for snapshot in waiting if snapshot.env_steps > logged)
        self._offered = self.unscored[-1].env_steps if self.unscored else logged
        self.reached: Snapshot | None = None  # the first to reach stop_at_return
        try:  # it stays even if it is newer than the checkpoint: no better policy is thrown away
            self._best = folder.read_policy("best").evaluation
        except BadInput:
            self._best = {}
        ledger.best_return = self._best.get("return_mean")

    @property
    def is_full(self) -> bool:
        return len(self.unscored) >= MAX_WAITING

    def offer(self, snapshot: Snapshot) -> None:
        """The first in `unscored` is the one being scored, and is never skipped."""
        if self.reached or snapshot.env_steps <= self._offered:
            return
        every, steps = self._settings.checkpoint.snapshot_every_steps, snapshot.env_steps
        passed = (self._offered < share * self._settings.steps <= steps for share in MILESTONES)
        if steps // every > self._offered // every or any(passed):
            self._keep(snapshot)
        self._offered = steps
        if not steps:  # untrained, so there is nothing to score
            return
        self.keep_as_last(snapshot)
        if not self._settings.evaluation.episodes:
            if not self._best:  # with nothing to choose by, the newest is best
                self._folder.write(self._folder.policy_path("best"), snapshot.to_bytes())
            return
        while self._settings.evaluation.skip_when_behind and len(self.unscored) > 1:
            self.unscored.pop()
            self._ledger.totals.evaluations_skipped += 1
        self.unscored.append(snapshot)

    def keep_as_last(self, snapshot: Snapshot) -> None:
        self._folder.write(self._folder.policy_path("last"), (self.reached or snapshot).to_bytes())

    def score(self, scores: Record) -> Record:
        snapshot, ledger = self.unscored[0], self._ledger
        when = {"env_steps": snapshot.env_steps, "updates": snapshot.updates}
        if samples := scores.pop("q_samples", None):
            ledger.q_samples = when | {"samples": samples}
            self._folder.write(self._folder.q_samples, _encoded(ledger.q_samples))
        line = when | {"seconds": round(ledger.seconds, 2)} | scores
        scored, target = replace(snapshot, evaluation=line), self._settings.stop_at_return
        reached = target is not None and line["return_mean"] >= target
        merit = "elo" if "elo" in line else "return_mean"  # fixed opponents soon lose every game
        if not self._best or line[merit] > self._best[merit] or (reached and merit == "elo"):
            self._folder.write(self._folder.policy_path("best"), scored.to_bytes())
            self._best, ledger.best_return = line, line["return_mean"]
        self._folder.append(self._folder.evaluations, _encoded(line))
        ledger.evaluations = [*ledger.evaluations, line]
        self.unscored.popleft()
        if reached:
            self.reached = scored
            self.keep_as_last(scored)
            self.unscored.clear()
        return line

    def _keep(self, snapshot: Snapshot) -> None:
        """Past the limit, drop the one whose neighbours are closest, so the rest stay spread."""
        folder = self._folder
        folder.write(folder.policy_path(str(snapshot.env_steps)), snapshot.to_bytes())
        kept = folder.snapshot_steps()
        if len(kept) > MAX_KEPT_SNAPSHOTS:
            index = min(range(1, len(kept) - 1), key=lambda i: kept[i + 1] - kept[i - 1])
            folder.remove(folder.policy_path(str(kept[index])))


def _encoded(line: Record) -> bytes:
    return json.dumps(line).encode() + b"\n"
