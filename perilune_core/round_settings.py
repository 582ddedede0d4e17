"""Settings of the algorithms that use each row once: policy gradients and evolution strategies."""

from itertools import pairwise
from typing import Annotated, ClassVar, Self

from pydantic import Field, model_validator

from perilune_core.arrays import Column, Schema
from perilune_core.settings import (
    AlgorithmSettings,
    Count,
    Fraction,
    Natural,
    NonNegative,
    Positive,
    Rounds,
)
from perilune_core.spaces import Spaces

_OFF_POLICY = frozenset(
    {f"algorithm.{key}" for key in ("n_step", "exploration", "layer_norm", "batch_size")}
    | {f"replay.{key}" for key in ("capacity", "warmup_steps", "updates_per_step", "prefill")}
    | {f"replay.{key}" for key in ("max_policy_lag", "priority_exponent", "importance_exponent")}
)
_ENCODER = {f"algorithm.{key}" for key in ("encoder", "image_features", "encoder_learning_rate")}
_DISCOUNTING = {f"algorithm.{key}" for key in ("gamma", "reward_scale", "normalize_rewards")}
Lag = Annotated[Natural, Field(le=8)]


def step_columns(spaces: Spaces) -> Schema:
    """`stream` names an environment or an episode, and `step` counts on within it."""
    actions = spaces.actions.column
    return (
        spaces.transition_schema()
        | spaces.layout.columns
        | {
            "action": Column(actions.dtype, actions.shape, actions.choices),  # not yet clipped
            "log_density": Column("float32"),
            "running_return": Column("float32"),
            "stream": Column("int64"),
            "step": Column("int64"),
            "ended": Column("bool"),
        }
    )


def _one_observation(spaces: Spaces) -> Schema:
    """Drawn at random from the steps behind a row, for the normaliser."""
    return {name: c for name, c in spaces.layout.columns.items() if name == "observation"}


class PolicyGradientSettings(AlgorithmSettings):
    unused: ClassVar[frozenset[str]] = _OFF_POLICY

    hidden: Annotated[tuple[Count, ...], Field(min_length=1)] = (64, 64)
    normalize_rewards: bool = False
    normalize_advantages: bool = False
    entropy_weight: NonNegative = 0.0
    critic_weight: Positive = 0.5
    max_gradient_norm: Positive | None = 0.5
    initial_std: Positive = 1.0

    @model_validator(mode="after")
    def _one_reward_unit(self) -> Self:
        if self.normalize_rewards and self.reward_scale != 1:
            raise ValueError("reward_scale has no effect unless normalize_rewards is false")
        return self

    def columns(self, spaces: Spaces) -> Schema:
        return step_columns(spaces)


class ReinforceSettings(PolicyGradientSettings):
    round_episodes: Count = 8
    baseline: bool = True
    discount_gradient: bool = True

    def rounds(self) -> Rounds:
        return Rounds(self.round_episodes, episodes=1)


class ActorCriticSettings(PolicyGradientSettings):
    round_steps: Count = 40
    baseline: bool = False
    max_lag: Lag = 0

    def rounds(self) -> Rounds:
        return Rounds(self.round_steps, lag=self.max_lag)


class A2cSettings(PolicyGradientSettings):
    round_steps: Count = 40
    gae_lambda: Fraction = 1.0
    max_lag: Lag = 0

    def rounds(self) -> Rounds:
        return Rounds(self.round_steps, lag=self.max_lag)


class A3cSettings(PolicyGradientSettings):
    unused: ClassVar[frozenset[str]] = _OFF_POLICY | _ENCODER

    t_max: Count = 5
    gae_lambda: Fraction = 1.0

    def rounds(self) -> Rounds:
        return Rounds(0, steps_each=self.t_max)

    def columns(self, spaces: Spaces) -> Schema:
        size = spaces.actions.size * (spaces.actions.kind == "continuous")
        for outputs in (spaces.actions.size, 1):
            layers = pairwise([spaces.observation_size, *self.hidden, outputs])
            size += sum((fan_in + 1) * fan_out for fan_in, fan_out in layers)
        return _one_observation(spaces) | {
            "gradient": Column("float32", (size,)),
            "losses": Column("float32", (3,)),
            "running_return": Column("float32"),
        }


class ClippedSettings(PolicyGradientSettings):
    unused: ClassVar[frozenset[str]] = _OFF_POLICY - {"algorithm.batch_size"}

    batch_size: Count = 64
    epochs: Annotated[Count, Field(le=1000)] = 4
    clip: Positive = 0.2
    final_clip: NonNegative | None = None
    max_lag: Lag = 0


class PpoSettings(ClippedSettings):
    round_steps: Count = 2048
    gae_lambda: Fraction = 0.95
    normalize_advantages: bool = True

    def rounds(self) -> Rounds:
        return Rounds(self.round_steps, lag=self.max_lag)


class GrpoSettings(ClippedSettings):
    unused: ClassVar[frozenset[str]] = (
        ClippedSettings.unused | _DISCOUNTING | {"algorithm.critic_weight"}
    )

    round_groups: Count = 2
    group_size: Annotated[Count, Field(ge=2, le=1024)] = 8

    def rounds(self) -> Rounds:
        return Rounds(self.round_groups, episodes=self.group_size, lag=self.max_lag)


class EsSettings(AlgorithmSettings):
    unused: ClassVar[frozenset[str]] = _OFF_POLICY | _ENCODER | _DISCOUNTING

    hidden: Annotated[tuple[Count, ...], Field(min_length=1)] = (32, 32)
    round_pairs: Count = 32
    sigma: Positive = 0.1
    weight_decay: NonNegative = 0.005

    def rounds(self) -> Rounds:
        return Rounds(self.round_pairs, episodes=2)

    def columns(self, spaces: Spaces) -> Schema:
        scalars = {"seed": Column("int64"), "sign": Column("int8"), "return": Column("float64")}
        return scalars | _one_observation(spaces)
