"""Policies and critics in NumPy, for workers, the evaluator and `load_policy`."""

import math

import numpy as np
from numpy.typing import ArrayLike

from perilune_core.arrays import Array, Arrays, within
from perilune_core.normalizer import normalize
from perilune_core.spaces import actions_from
from perilune_core.weights import Weights

LAYER_NORM_EPSILON = 1e-5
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

    def __call__(self, x: Array) -> Array:
        for weight, bias in self._hidden:
            x = x @ weight
            x += bias
            if self._layer_norm:
                x -= x.mean(-1, keepdims=True)
                x /= np.sqrt(np.square(x).mean(-1, keepdims=True) + LAYER_NORM_EPSILON)
            np.maximum(x, _ZERO, out=x)
        weight, bias = self._output
        return x @ weight + bias


class Policy:
    """A trained policy. `act` goes from raw observations to actions in the environment's units."""

    def __init__(self, weights: Weights) -> None:
        self.head = weights.head
        self.actions = actions_from(within("action", weights.arrays))
        self._scaling = within("observation", weights.arrays)
        self._actor = Network(within("actor", weights.arrays))

    def act(self, observation: ArrayLike) -> Array:
        """The action for one observation, or a batch of actions for a batch of observations."""
        observations, shape = np.asarray(observation), self._scaling["mean"].shape
        if shape not in (observations.shape, observations.shape[1:]):
            raise ValueError(
                f"expected an observation of shape {shape} or a batch of them, "
                f"got {observations.shape}"
            )
        actions = self.actions.to_env(self.best(observations))
        return actions[0] if observations.shape == shape else actions

    def best(self, observations: Array) -> Array:
        """The deterministic actions, in the network's units."""
        output = self.output(observations)
        if self.head == "greedy":
            return output.argmax(-1)
        return np.tanh(output[:, : self.actions.size])

    def sample(self, observations: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """A tanh-Gaussian policy's random actions, and their log-densities."""
        output, size = self.output(observations), self.actions.size
        mean, log_std = output[:, :size], output[:, size:].clip(*LOG_STD_RANGE)
        noise = rng.standard_normal(mean.shape, np.float32)
        raw = mean + noise * np.exp(log_std)
        log_slope = 2 * (math.log(2) - np.logaddexp(raw, -raw))  # log(1 - tanh²)
        log_density = -0.5 * (noise**2 + math.log(2 * math.pi)) - log_std - log_slope
        return np.tanh(raw), log_density.sum(-1)

    def features(self, observations: Array) -> Array:
        return normalize(observations, **self._scaling)

    def output(self, observations: Array) -> Array:
        return self._actor(self.features(observations))


class Critic:
    """A snapshot's value estimates, in the environment's reward units."""

    def __init__(self, weights: Weights) -> None:
        self._policy = Policy(weights)
        arrays = within("critic", weights.arrays)
        self._critics = Network(arrays) if arrays else None
        self._reward_scale = float(weights.arrays["reward_scale"])
        self.gamma = float(weights.arrays["gamma"])
        self.reward_clip = float(weights.arrays.get("reward_clip", math.inf))
        self.temperature = float(weights.arrays.get("temperature", 0.0)) / self._reward_scale

    def __call__(self, observations: Array, actions: Array) -> Array:
        if self._critics is None:  # a greedy policy's actor is its critic
            values = self._policy.output(observations)[np.arange(len(actions)), actions]
        else:
            inputs = np.concatenate([self._policy.features(observations), actions], axis=-1)
            values = self._critics(inputs).mean(0)[:, 0]
        return values.astype(np.float64) / self._reward_scale
