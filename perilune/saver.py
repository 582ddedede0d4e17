"""Checkpoints beside training: the learner hands over its state, and a thread does the rest."""

import time
from concurrent.futures import Future

import safetensors.numpy

from perilune.checkpoints import Checkpoints, Manifest
from perilune.ledger import Ledger, Totals
from perilune.table_keeper import TableKeeper
from perilune_core.background import background
from perilune_core.reports import LearnerState
from perilune_core.spaces import Spaces
from perilune_core.weights import Snapshot
from replay_server.rpc import Unavailable


class Saver:
    def __init__(
        self, store: Checkpoints, keeper: TableKeeper, ledger: Ledger, spaces: Spaces, inline: bool
    ) -> None:
        self._store, self._keeper, self._ledger, self._spaces = store, keeper, ledger, spaces
        self._thread = background(inline)
        self._writing: Future[bool] | None = None
        self._begun_at = time.monotonic()

    def is_due(self) -> bool:
        if self._writing is not None and self._writing.done():
            self.finish()
        every = self._ledger.settings.checkpoint.every_seconds
        return self._writing is None and time.monotonic() - self._begun_at >= every

    def begin(self, learner: LearnerState, unscored: list[Snapshot]) -> None:
        self.finish()
        self._begun_at = time.monotonic()
        totals = self._ledger.totals.model_copy(update={"seconds": self._ledger.seconds}, deep=True)
        self._writing = self._thread.submit(self._write, learner, unscored, totals)

    def finish(self) -> bool:
        """Wait for the checkpoint in progress. False if there is none, or the server went away."""
        writing, self._writing = self._writing, None
        return writing is not None and writing.result()

    def _write(self, learner: LearnerState, unscored: list[Snapshot], totals: Totals) -> bool:
        store = self._store
        try:
            manifest = Manifest(
                settings=self._ledger.settings.model_dump(mode="json"),
                spaces=self._spaces.describe(),
                totals=totals,
                starts=self._ledger.starts,
                table=self._keeper.save(store),
                learner=store.put("learner", safetensors.numpy.save(learner.arrays)),
                learner_updates=learner.updates,
                learner_env_steps=learner.env_steps,
                unscored=[store.put(f"unscored-{s.env_steps}", s.to_bytes()) for s in unscored],
            )
            store.commit(manifest)
        except Unavailable:
            return False
        finally:
            store.sweep()
        self._ledger.checkpointed_at = time.monotonic()
        return True
