"""The learner: apply each block of batches while the next one is on its way."""

import contextlib
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from perilune_core import seeds
from perilune_core.arrays import Array, Arrays, under, within
from perilune_core.background import background
from perilune_core.errors import RunFailed
from perilune_core.networks.encoders import encoder_for
from perilune_core.normalizer import Normalizer
from perilune_core.reports import LearnerReport, LearnerState
from perilune_core.settings import RunSettings
from perilune_core.spaces import Spaces
from perilune_core.weights import Snapshot, Weights
from replay_server.client import WAIT_SECONDS, InProcess, Reader, connect
from replay_server.rpc import Endpoint, Unavailable

from .algorithms.algorithm import Algorithm
from .engine.encoding import Encoding
from .engine.engine import Engine
from .engine.threads import ThreadGovernor
from .feed import Block, Feed, Scaling
from .round_feed import RoundFeed

# Captured updates are quick, and their lanes wait for each other at the end of a step.
_UPDATES_PER_STEP, _CAPTURED_PER_STEP = 8, 64
# How often the supervisor gets the state that it would start a new learner from.
_STATE_SECONDS = 2.0
_STATE_BYTES_PER_SECOND = 500_000


class Learner:
    """`start` says where to carry on from; its arrays are empty for new networks."""

    def __init__(
        self,
        make_algorithm: Callable[[Any, Spaces], Algorithm],
        feed: type[Feed | RoundFeed],
        settings: RunSettings,
        spaces: Spaces,
        server: Endpoint | InProcess,
        incarnation: int,
        start: LearnerState,
    ) -> None:
        self._settings, self._spaces = settings, spaces
        with _seeded(settings.seed):
            chosen, encoding = settings.algorithm, None
            if encoder := encoder_for(spaces.layout, chosen.encoder, chosen.image_features):
                encoding = Encoding(encoder, chosen.encoder_learning_rate / chosen.learning_rate)
                spaces = replace(spaces, encoded_size=encoder.size)
            algorithm = make_algorithm(chosen, spaces)
        local = isinstance(server, InProcess)  # which must repeat exactly
        tuning = settings.learner.model_copy(update={"overlap": False} if local else {})
        self._engine = Engine(algorithm, tuning, chosen.batch_size, encoding)
        scale = settings.algorithm.reward_scale
        scaling = Scaling(Normalizer.fixed(spaces.layout.vector), 0.0 if scale == "auto" else scale)
        if start.arrays:
            self._engine.restore(within("algorithm", start.arrays))
            scaling = Scaling.restore(within("scaling", start.arrays))

        self._connection = connect(server)
        self._feed = feed(settings, spaces, self._engine, Reader(self._connection, incarnation))
        self._prefetcher = background(inline=local or not feed.prefetches)
        # The thread count sets the order of sums, so a run that must repeat exactly leaves it be.
        self._governor = ThreadGovernor(
            1 if local or settings.learner.threads else self._engine.threads
        )
        self._block = Block(
            0, lambda *_: torch.empty(0), None, scaling, start.updates, start.env_steps
        )
        self._next: Future[Block] | None = None
        self._published: tuple[Weights, int] | None = None  # and their update
        self._left = 0  # of the block's batches
        self._errors: list[torch.Tensor] = []
        self._env_steps = start.env_steps
        self._snapshots: list[Snapshot] = []
        self._waited = 0.0
        self._timed_from: float | None = None
        self._state: LearnerState | None = None
        self._state_due = 0.0
        if not start.env_steps and not start.updates:
            self._snapshots.append(self._snapshot())

    @property
    def _updates(self) -> int:
        return self._block.updates - self._left

    @property
    def _finished(self) -> bool:
        return self._env_steps >= self._settings.steps

    def step(self) -> bool:
        if self._finished:
            return False
        if not self._left and not self._take_block():
            return False
        self._governor.adjust()
        self._learn(_CAPTURED_PER_STEP if self._engine.is_captured else _UPDATES_PER_STEP)
        return not self._snapshots

    def report(self) -> LearnerReport:
        engine, now, since = self._engine, time.perf_counter(), self._timed_from
        if since is not None:
            self._timed_from = None if self._finished else now
        report = LearnerReport(
            updates=self._updates,
            env_steps=self._env_steps,
            snapshots=self._snapshots,
            losses={name: float(loss) for name, loss in engine.losses.items()},
            seconds=0.0 if since is None else now - since,
            waited_seconds=self._waited,
            hardware=engine.describe(),
            state=self._state,
        )
        self._snapshots, self._waited, self._state = [], 0.0, None
        return report

    def save(self, final: bool) -> tuple[LearnerReport, Snapshot]:
        """A report with the state. `final` first ends the block, so updates and steps agree."""
        if final:
            self._learn(self._left)
        self._require_finite()
        self._take_state()
        return self.report(), self._snapshot()

    def close(self) -> None:
        self._prefetcher.shutdown()
        self._connection.close()

    def _take_block(self) -> bool:
        """False if there is nothing to do yet."""
        began = time.perf_counter()
        if self._next is None:
            self._prefetch(self._block)
        assert self._next is not None
        try:
            block = self._next.result(timeout=2 * WAIT_SECONDS)
        except TimeoutError:
            return False
        except Unavailable:
            self._next = None
            return False
        finally:
            self._waited += time.perf_counter() - began
        idle = not block.count and block.env_steps == self._block.env_steps
        self._next = None
        if self._feed.prefetches:
            self._prefetch(block)
        self._block, self._left = block, block.count

        algorithm, progress = self._settings.algorithm, self._env_steps / self._settings.steps
        first, final = algorithm.learning_rate, algorithm.final_learning_rate
        self._engine.set_learning_rate(
            first if final is None else first + (final - first) * progress
        )
        return not idle

    def _prefetch(self, last: Block) -> None:
        priorities: tuple[Array, Array] | None = None
        if self._block.ids is not None and self._errors:
            priorities = (self._block.ids, torch.cat(self._errors).cpu().numpy().ravel())
        self._errors = []
        if not self._published or self._updates - self._published[1] > self._feed.most_unpublished:
            self._published = self._weights({}), self._updates
        self._next = self._prefetcher.submit(
            self._feed.exchange, *self._published, priorities, last
        )

    def _learn(self, count: int) -> None:
        if self._left:
            self._timed_from = self._timed_from or time.perf_counter()
            start, count = self._block.count - self._left, min(count, self._left)
            # A user's own code may draw from torch's generator, as dropout does.
            own = self._settings.algorithm.encoder or ":" in self._settings.algorithm.name
            with _seeded(self._settings.seed, self._updates) if own else contextlib.nullcontext():
                self._errors.append(self._engine.run(self._block.batches(start, start + count)))
            self._left -= count
            if self._left:
                return
            self._require_finite()
        every, before = self._settings.evaluation.every_steps, self._env_steps
        self._env_steps = self._block.env_steps
        if self._env_steps // every > before // every:
            self._snapshots.append(self._snapshot())
        if self._finished or time.monotonic() > self._state_due:
            self._take_state()

    def _require_finite(self) -> None:
        if not self._engine.is_finite():
            raise RunFailed(
                f"the loss or the weights became NaN or infinite by update {self._updates:,}. "
                "Lower algorithm.learning_rate or algorithm.reward_scale."
            )

    def _take_state(self) -> None:
        arrays = under("algorithm", self._engine.state())
        arrays |= under("scaling", self._block.scaling.state())
        self._state = LearnerState(self._updates, self._env_steps, arrays)
        size = sum(array.nbytes for array in arrays.values())
        self._state_due = time.monotonic() + max(_STATE_SECONDS, size / _STATE_BYTES_PER_SECOND)

    def _snapshot(self) -> Snapshot:
        critic = self._engine.algorithm.critic_arrays() | {
            "gamma": np.array(self._settings.algorithm.gamma),
            "reward_clip": np.array(self._settings.algorithm.reward_clip or np.inf),
        }
        return Snapshot(self._weights(critic), self._env_steps, self._updates)

    def _weights(self, extra: Arrays) -> Weights:
        algorithm = self._engine.algorithm
        arrays = algorithm.actor_arrays() | under("action", self._spaces.actions.arrays())
        arrays |= under("observation", self._block.scaling.observation.arrays())
        arrays["reward_scale"] = np.array(self._block.scaling.reward or 1.0)
        if encoding := self._engine.encoding:
            arrays |= under("encoder", encoding.encoder.arrays())
        if self._settings.algorithm.encoder:
            arrays["own_encoder"] = np.array(True)
        return Weights(algorithm.head, arrays | self._spaces.layout.arrays() | extra)


@contextlib.contextmanager
def _seeded(seed: int, *keys: int) -> Iterator[None]:
    """A local run shares torch's generator with its caller, who gets it back as it was."""
    with torch.random.fork_rng(devices=[]):
        rng = seeds.generator(seed, seeds.Stream.NETWORKS, *keys)
        torch.default_generator.manual_seed(int(rng.integers(2**63)))
        yield
