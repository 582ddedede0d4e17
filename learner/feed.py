"""The learner's supply line: weights out, batches in, made ready while the last ones are used."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.random import Generator
from torch import Tensor

from perilune_core import seeds
from perilune_core.algorithm_settings import AlphaZeroSettings
from perilune_core.arrays import Array, Arrays, Column, row_count, under, within
from perilune_core.normalizer import Normalizer
from perilune_core.settings import RunSettings
from perilune_core.spaces import Moves, Spaces
from perilune_core.weights import Weights
from replay_server import wire
from replay_server.client import Reader
from replay_server.limiter import updates_per_block
from replay_server.stubs import replay_pb2 as pb

from .engine.engine import Engine

# The normaliser learns from this many batches of a block; more would add little.
_NORMALIZER_BATCHES = 4


@dataclass(frozen=True)
class Scaling:
    """How raw rows become an algorithm's inputs. `reward` is 0 until it has been chosen."""

    observation: Normalizer
    reward: float
    returns: Normalizer = field(default_factory=lambda: Normalizer.fixed(Column("float32")))

    def with_reward_unit(self, rewards: Array) -> "Scaling":
        """The first rewards that are not all zero fix "auto": Q cannot follow a moving unit."""
        size = 0.0 if self.reward else math.sqrt(np.square(rewards, dtype=float).mean())
        return replace(self, reward=1 / size) if size else self

    def state(self) -> Arrays:
        arrays = under("observation", vars(self.observation)) | under("returns", vars(self.returns))
        return arrays | {"reward": np.array(self.reward)}

    @classmethod
    def restore(cls, state: Arrays) -> "Scaling":
        scaling = cls(Normalizer(**within("observation", state)), float(state["reward"]))
        returns = within("returns", state)  # which format 1 lacks
        return replace(scaling, returns=Normalizer(**returns)) if returns else scaling


@dataclass(frozen=True)
class Block:
    """The batches of one Sample call, and where the run stands once they are applied."""

    count: int
    batches: Callable[[int, int], Tensor]  # packed, from one index up to another
    ids: Array | None
    scaling: Scaling
    updates: int
    env_steps: int


def batches_per_call(settings: RunSettings, spaces: Spaces) -> int:
    """The limiter's block, or as much of it as fits."""
    # One-hot categories make a row larger here than on the wire.
    each = max(wire.row_bytes(settings.algorithm.columns(spaces)), 8 * spaces.layout.flat_size)
    fitting = wire.CALL_BYTES // each // settings.algorithm.batch_size
    return max(1, min(updates_per_block(settings.replay.max_policy_lag), fitting))


class Feed:
    prefetches = True

    def __init__(
        self, settings: RunSettings, spaces: Spaces, engine: Engine, reader: Reader
    ) -> None:
        self._settings, self._spaces, self._engine, self._reader = settings, spaces, engine, reader
        self._batches = batches_per_call(settings, spaces)
        # Large rows take several calls for the limiter's block, which needs new weights only once.
        self.most_unpublished = updates_per_block(settings.replay.max_policy_lag) - self._batches

    def exchange(
        self, weights: Weights, applied: int, priorities: tuple[Array, Array] | None, last: Block
    ) -> Block:
        """Publish the weights of update `applied`, and fetch the block that follows `last`."""
        settings, every = self._settings, self._settings.evaluation.every_steps
        self._reader.publish(weights, applied)
        start, progress = settings.replay.importance_exponent, last.env_steps / settings.steps
        request = pb.SampleRequest(
            batches=self._batches,
            batch_size=settings.algorithm.batch_size,
            first_update=last.updates,
            until_steps=min(settings.steps, (last.env_steps // every + 1) * every),
            importance_exponent=min(1.0, start + (1 - start) * progress),
        )
        count, rows, env_steps = self._reader.sample(request, priorities)
        env_steps = max(env_steps, last.env_steps)
        if not count:
            return replace(last, count=0, ids=None, env_steps=env_steps)
        scaling = self._rescaled(last.scaling, rows)
        # Seeded by the update count, so there is no random state to save or to lose.
        rng = seeds.generator(settings.seed, seeds.Stream.UPDATE_NOISE, last.updates)
        rows.setdefault("weight", np.ones(row_count(rows), np.float32))
        packed = self._engine.pack(self._inputs(rows, count, scaling, rng))
        return Block(
            count,
            lambda start, stop: packed[start:stop],
            rows.get("id"),
            scaling,
            last.updates + count,
            env_steps,
        )

    def _rescaled(self, scaling: Scaling, rows: Arrays) -> Scaling:
        algorithm, normalizer = self._settings.algorithm, scaling.observation
        if algorithm.normalize_observations and "observation" in rows:
            seen = rows["observation"][: _NORMALIZER_BATCHES * algorithm.batch_size]
            normalizer = normalizer.including(seen)
        return replace(scaling, observation=normalizer).with_reward_unit(rows["reward"])

    def _inputs(self, rows: Arrays, count: int, scaling: Scaling, rng: Generator) -> Arrays:
        size, normalizer = self._settings.algorithm.batch_size, scaling.observation.arrays()
        layout = self._spaces.layout
        fields = {
            "action": rows["action"],
            "reward": rows["reward"] * scaling.reward,
            "discount": rows["discount"],
            "weight": rows["weight"],
        }
        for side in ("", "next_"):
            fields |= self._engine.inputs(layout, rows, side, normalizer)
        if layout.mask_from:
            fields["next_mask"] = rows["next_mask"]
        shape = (count, self._engine.algorithm.noise_draws, size, self._spaces.actions.size)
        return _batched(fields, count) | {"noise": rng.standard_normal(shape, np.float32)}


class PositionFeed(Feed):
    """A board game's rows, each under a random symmetry of the board."""

    def _rescaled(self, scaling: Scaling, rows: Arrays) -> Scaling:
        return scaling

    def _inputs(self, rows: Arrays, count: int, scaling: Scaling, rng: Generator) -> Arrays:
        moves, algorithm = self._spaces.actions, self._settings.algorithm
        assert isinstance(moves, Moves) and isinstance(algorithm, AlphaZeroSettings)
        if algorithm.symmetries:
            rows = moves.transformed(rows, rng.integers(len(moves.cells), size=row_count(rows)))
        return _batched({name: rows[name] for name in self._engine.algorithm.Batch._fields}, count)


def _batched(fields: Arrays, count: int) -> Arrays:
    size = row_count(fields) // count
    return {name: rows.reshape(count, size, *rows.shape[1:]) for name, rows in fields.items()}
