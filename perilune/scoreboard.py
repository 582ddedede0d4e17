"""Snapshots on their way through the evaluator, and the policies and the log that come of them."""

import json
from collections import deque
from dataclasses import replace

from perilune.ledger import Ledger
from perilune.run_folder import Record, RunFolder
from perilune_core.errors import BadInput
from perilune_core.weights import Snapshot

# With this many waiting, and skipping off, the learner is held back.
MAX_WAITING = 8
MAX_KEPT_SNAPSHOTS = 64


class Scoreboard:
    """Opens the folder as it was at `env_steps`: what the run logged after that is cut away."""

    def __init__(
        self, folder: RunFolder, ledger: Ledger, env_steps: int, unscored: list[Snapshot]
    ) -> None:
        self._folder, self._ledger, self._settings = folder, ledger, ledger.settings
        lines = [line for line in folder.read_evaluations() if line["env_steps"] <= env_steps]
        folder.write(folder.evaluations, b"".join(map(_encoded, lines)))
        for steps in self._kept_snapshots():
            if steps > env_steps:
                folder.remove(folder.snapshots / f"{steps}.safetensors")
        ledger.evaluation = lines[-1] if lines else {}
        ledger.count_seconds_from(ledger.evaluation.get("seconds", 0.0))
        logged = ledger.evaluation.get("env_steps", -1)
        self.unscored = deque(snapshot for snapshot in unscored if snapshot.env_steps > logged)
        self._offered = self.unscored[-1].env_steps if self.unscored else logged
        self.reached: Snapshot | None = None  # the first to reach stop_at_return
        try:  # it stays even if it is newer than the checkpoint: no better policy is thrown away
            ledger.best_return = folder.read_policy("best").evaluation.get("return_mean")
        except BadInput:
            ledger.best_return = None

    @property
    def is_full(self) -> bool:
        return len(self.unscored) >= MAX_WAITING

    def offer(self, snapshot: Snapshot) -> None:
        """The first in `unscored` is the one being scored, and is never skipped."""
        if self.reached or snapshot.env_steps <= self._offered:
            return
        self.keep_as_last(snapshot)
        every = self._settings.checkpoint.snapshot_every_steps
        if snapshot.env_steps // every > max(0, self._offered) // every:
            self._keep(snapshot)
        self._offered = snapshot.env_steps
        if not self._settings.evaluation.episodes:  # with nothing to choose by, the newest is best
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
        line = when | {"seconds": round(ledger.seconds, 2)} | scores
        scored, target = replace(snapshot, evaluation=line), self._settings.stop_at_return
        if ledger.best_return is None or line["return_mean"] > ledger.best_return:
            self._folder.write(self._folder.policy_path("best"), scored.to_bytes())
            ledger.best_return = line["return_mean"]
        self._folder.append(self._folder.evaluations, _encoded(line))
        ledger.evaluation = line
        self.unscored.popleft()
        if target is not None and line["return_mean"] >= target:
            self.reached = scored
            self.keep_as_last(scored)
            self.unscored.clear()
        return line

    def _keep(self, snapshot: Snapshot) -> None:
        """Past the limit, drop the one whose neighbours are closest, so the rest stay spread."""
        folder = self._folder.snapshots
        self._folder.write(folder / f"{snapshot.env_steps}.safetensors", snapshot.to_bytes())
        kept = self._kept_snapshots()
        if len(kept) > MAX_KEPT_SNAPSHOTS:
            index = min(range(1, len(kept) - 1), key=lambda i: kept[i + 1] - kept[i - 1])
            self._folder.remove(folder / f"{kept[index]}.safetensors")

    def _kept_snapshots(self) -> list[int]:
        paths = self._folder.snapshots.glob("*.safetensors")
        return sorted(int(path.stem) for path in paths if path.stem.isdigit())


def _encoded(line: Record) -> bytes:
    return json.dumps(line).encode() + b"\n"
