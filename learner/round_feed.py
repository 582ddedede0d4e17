"""The supply line of an algorithm that uses each row once: weights out, a round of rows in."""

from dataclasses import replace

import numpy as np
from torch import Tensor

from perilune_core import seeds
from perilune_core.arrays import Array, Arrays
from perilune_core.errors import RunFailed
from perilune_core.settings import RunSettings
from perilune_core.spaces import Spaces
from perilune_core.weights import Weights
from replay_server.client import Reader
from replay_server.rpc import Refused

from .algorithms.algorithm import Plan, Round, in_order
from .engine.engine import Engine
from .feed import Block, Scaling

_ENCODED_AT_ONCE = 256


class RoundFeed:
    prefetches = False  # the next round needs this one's weights
    most_unpublished = 0

    def __init__(
        self, settings: RunSettings, spaces: Spaces, engine: Engine, reader: Reader
    ) -> None:
        self._settings, self._layout, self._engine = settings, spaces.layout, engine
        self._reader = reader

    def exchange(
        self, weights: Weights, applied: int, priorities: tuple[Array, Array] | None, last: Block
    ) -> Block:
        try:
            rows, env_steps = self._reader.take_round(weights, applied)
        except Refused as refusal:  # a new learner would only lose the round, and meet the same
            raise RunFailed(str(refusal)) from refusal
        env_steps = max(env_steps, last.env_steps)
        if not rows:
            return replace(last, count=0, env_steps=env_steps)
        scaling = self._rescaled(last.scaling, rows)
        rng = seeds.generator(self._settings.seed, seeds.Stream.UPDATE_NOISE, applied)
        inputs: Arrays = {}
        features = next_features = np.empty(0)
        if "stream" in rows:
            # The normaliser from before this round, which with no lag is the one that acted.
            rows, normalizer = (
                in_order(rows, scaling.reward or 1),
                last.scaling.observation.arrays(),
            )
            inputs, following = (
                self._engine.inputs(self._layout, rows, side, normalizer) for side in ("", "next_")
            )
            features, next_features = self._features(inputs), self._features(following)
        progress = last.env_steps / self._settings.steps
        plan = self._engine.algorithm.plan(Round(rows, features, next_features, rng, progress))
        plan = Plan(plan.fields | inputs, plan.batches)

        def batches(start: int, stop: int) -> Tensor:
            chosen = plan.batches[start:stop]
            fields = {name: field[chosen] for name, field in plan.fields.items()}
            if inputs:
                fields["weight"] = (chosen >= 0) / (chosen >= 0).mean(1, keepdims=True)
            return self._engine.pack(fields)

        count = len(plan.batches)
        return Block(count, batches, None, scaling, last.updates + count, env_steps)

    def _features(self, inputs: Arrays) -> Array:
        flat, *images = inputs.values()
        if not (encoding := self._engine.encoding):
            return flat
        spans = [slice(i, i + _ENCODED_AT_ONCE) for i in range(0, len(flat), _ENCODED_AT_ONCE)]
        device = self._engine.device
        return np.concatenate(
            [encoding.features(flat[s], [image[s] for image in images], device) for s in spans]
        )

    def _rescaled(self, scaling: Scaling, rows: Arrays) -> Scaling:
        algorithm = self._settings.algorithm
        if algorithm.normalize_observations and "observation" in rows:
            scaling = replace(
                scaling, observation=scaling.observation.including(rows["observation"])
            )
        if getattr(algorithm, "normalize_rewards", False):
            returns = scaling.returns.including(rows["running_return"])
            size = float(np.sqrt(returns.variance + returns.mean**2))
            return replace(scaling, returns=returns, reward=1 / size if size else 0.0)
        return scaling.with_reward_unit(rows.get("reward", rows.get("running_return", np.zeros(1))))
