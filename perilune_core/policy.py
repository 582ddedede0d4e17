"""Policies and critics in NumPy, for workers, the evaluator and `load_policy`."""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from perilune_core import convolution
from perilune_core.arrays import Array, Arrays, within
from perilune_core.board_network import BoardNetwork
from perilune_core.errors import BadInput
from perilune_core.layout import MASK_KEY, Layout
from perilune_core.normalizer import lone_normalizer
from perilune_core.spaces import Actions, actions_from
from perilune_core.weights import Weights

LOG_STD_RANGE = (-20.0, 2.0)
_ZERO = np.zeros((), np.float32)  # NumPy would convert a Python 0 on every call


class Network:
    """The forward pass of `networks.mlp.Mlp`: one member of it, or all of them at once."""

    def __init__(self, arrays: Arrays) -> None:
        self._layer_norm = bool(arrays["layer_norm"])
        depth = sum(name.endswith(".weight") for name in arrays)
        *self._hidden, self._output = [
            (arrays[f"{layer}.weight"], arrays[f"{layer}.bias"]) for layer in range(depth)
        ]
        self._product: Any = np.ndarray.dot if self._output[0].ndim == 2 else np.matmul

    def __call__(self, x: Array) -> Array:
        for weight, bias in self._hidden:
            x = self._product(x, weight)
            x += bias
            if self._layer_norm:
                x = convolution.layer_norm(x)
            np.maximum(x, _ZERO, out=x)
        weight, bias = self._output
        return self._product(x, weight) + bias


class Inputs(NamedTuple):
    features: Array  # [B, features]
    mask: Array | None = None  # [B, actions]


class Policy:
    """A trained policy. `act` goes from raw observations to actions in the environment's units."""

    def __init__(
        self, weights: Weights, encoder: str | None = None, precision: str = "float32"
    ) -> None:
        """`encoder` names a user's own. Weights never do, since they may be a stranger's.

        `precision` is that of an image's convolutions. bfloat16 loads torch.
        """
        self.head, self.layout = weights.head, Layout.of_policy(weights.arrays)
        self.actions = actions_from(within("action", weights.arrays))
        self._scaling = within("observation", weights.arrays)
        self._actor = _actor(weights, self.layout)
        self._log_std = weights.arrays.get("log_std")
        self._encode = _encoder(self.layout, weights.arrays, encoder, precision)
        # One plain array, as a control loop gives it, needs no columns.
        plain = self.layout.is_box and not (self._encode or self.layout.mask_from)
        self._lone_shape = (plain and self.layout.vector.shape) or None
        self._lone_features = lone_normalizer(**self._scaling)

    def act(self, observation: Any, action_mask: ArrayLike | None = None) -> Array:
        """The action for one observation, or a batch of actions for a batch of observations.

        A policy that was trained with a mask from `info` or `action_masks()` needs it here too.
        """
        if action_mask is None and getattr(observation, "shape", ()) == self._lone_shape:
            output = self._actor(self._lone_features(observation))
            return self.actions.each_for_env(self.choice(output, None))[0]
        layout, count = self.layout, self.layout.batch_size(observation)
        rows = layout.empty(1 if count is None else count)
        layout.put(rows, 0 if count is None else slice(None), observation)
        if action_mask is None and layout.mask_from == "observation":
            masks = np.reshape(observation[MASK_KEY], (len(rows["mask"]), -1, layout.mask_size))
            action_mask = masks[:, -1]
        if action_mask is not None:
            rows["mask"] = np.reshape(action_mask, (-1, self.actions.size)) != 0
            if self.actions.kind != "discrete" or not rows["mask"].any(1).all():
                raise ValueError("action_mask must leave some discrete action legal")
        elif layout.mask_from:
            raise ValueError("this policy was trained with an action mask: pass action_mask=")
        best = self.best(self.read(rows))
        return self.actions.each_for_env(best)[0] if count is None else self.actions.to_env(best)

    def read(self, rows: Arrays) -> Inputs:
        """From the layout's columns to what the networks take."""
        features = self.layout.flat(rows, self._scaling)
        if self._encode:
            features = self._encode(features, [rows[name] for name in self.layout.images])
        return Inputs(features, rows.get("mask"))

    def best(self, inputs: Inputs) -> Array:
        """The deterministic actions, in the network's units."""
        return self.choice(self._actor(inputs.features), inputs.mask)

    def choice(self, output: Array, mask: Array | None) -> Array:
        if self.head.startswith("tanh"):
            return np.tanh(output[:, : self.actions.size])
        if self.head == "gaussian":
            return self.within_bounds(output)
        return _largest(self.actions, output if mask is None else np.where(mask, output, -np.inf))

    def within_bounds(self, actions: Array) -> Array:
        return self.actions.features(actions) if self.head == "gaussian" else actions

    def sample(self, inputs: Inputs, rng: np.random.Generator) -> tuple[Array, Array]:
        """A stochastic policy's random actions, and their log-densities."""
        output, size = self._actor(inputs.features), self.actions.size
        if self.head != "tanh-gaussian":
            return draw(self.actions, output, inputs.mask, self._log_std, rng)
        mean, log_std = output[:, :size], output[:, size:].clip(*LOG_STD_RANGE)
        noise = rng.standard_normal(mean.shape, np.float32)
        raw = mean + noise * np.exp(log_std)
        log_slope = 2 * (math.log(2) - np.logaddexp(raw, -raw))  # log(1 - tanh²)
        log_density = -0.5 * (noise**2 + math.log(2 * math.pi)) - log_std - log_slope
        return np.tanh(raw), log_density.sum(-1)


def draw(
    actions: Actions,
    output: Array,
    mask: Array | None,
    log_std: Array | None,
    rng: np.random.Generator,
) -> tuple[Array, Array]:
    """From Gaussians, not yet clipped, or without `log_std` from categoricals."""
    if log_std is not None:
        noise = rng.standard_normal(output.shape, np.float32)
        log_scale = log_std.sum() + len(log_std) * math.log(2 * math.pi) / 2
        return output + noise * np.exp(log_std), -0.5 * (noise * noise).sum(1) - log_scale
    logits, starts = output if mask is None else np.where(mask, output, -np.inf), actions.edges[:-1]
    chosen = _largest(actions, logits + rng.gumbel(size=logits.shape))
    taken = logits[np.arange(len(logits))[:, None], chosen.reshape(len(logits), -1) + starts]
    return chosen, (taken - np.logaddexp.reduceat(logits, starts, axis=1)).sum(1)


def _largest(actions: Actions, scores: Array) -> Array:
    if actions.kind == "discrete":
        return scores.argmax(1)
    return np.stack([scores[:, a:b].argmax(1) for a, b in pairwise(actions.edges)], axis=1)


def _actor(weights: Weights, layout: Layout) -> Callable[[Array], Array]:
    if weights.head != "board":
        return Network(within("actor", weights.arrays))
    network = BoardNetwork(within("actor", weights.arrays))
    return lambda features: network(features.reshape(-1, *layout.vector.shape))[0]


def _encoder(
    layout: Layout, arrays: Arrays, reference: str | None, precision: str
) -> Callable[[Array, list[Array]], Array] | None:
    if "own_encoder" in arrays:
        if not reference:
            raise BadInput("this policy has its author's own encoder: name it, as encoder=")
        from perilune_core.networks.encoders import UsersEncoder

        return UsersEncoder(layout, reference).acting_on(within("encoder.own", arrays))
    weights = [within(f"encoder.{name}", arrays) for name in layout.images]
    quick: list[Any] = [None] * len(weights)
    if weights and precision == "bfloat16":
        from perilune_core.networks.encoders import FixedConvolutions

        quick = list(map(FixedConvolutions, weights, (x.planes for x in layout.images.values())))

    def encode(flat: Array, images: list[Array]) -> Array:
        return np.concatenate([flat, *map(convolution.encode, images, weights, quick)], axis=1)

    return encode if weights else None


class Critic:
    """A snapshot's value estimates, in the environment's reward units."""

    def __init__(self, weights: Weights) -> None:
        self._actor = Network(within("actor", weights.arrays))
        arrays = within("critic", weights.arrays)
        self._critics = Network(arrays) if arrays else None
        self._width = arrays["0.weight"].shape[-2] if arrays else 0
        self._actions = actions_from(within("action", weights.arrays))
        self.exists = bool(arrays) or weights.head == "greedy"
        self._reward_scale = float(weights.arrays["reward_scale"])
        self.gamma = float(weights.arrays["gamma"])
        self.reward_clip = float(weights.arrays.get("reward_clip", math.inf))
        self.temperature = float(weights.arrays.get("temperature", 0.0)) / self._reward_scale
        # Whether it values the policy with its randomness, and not the deterministic one.
        self.values_sampling = bool(self.temperature) or (
            self.exists and weights.head in ("gaussian", "categorical")
        )

    def __call__(self, features: Array, actions: Array) -> Array:
        if self._critics is None:  # a greedy policy's actor is its critic
            values = self._actor(features)[np.arange(len(actions)), actions]
        else:
            if features.shape[1] < self._width:  # or else it values states
                features = np.concatenate([features, self._actions.features(actions)], axis=-1)
            values = self._critics(features).mean(0)[:, 0]
        return values.astype(np.float64) / self._reward_scale
