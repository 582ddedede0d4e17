"""One settings class for each algorithm. They live apart from the updates, which import torch."""

from collections.abc import Callable
from typing import Annotated, ClassVar

from pydantic import AfterValidator, Field

from perilune_core.arrays import Column, Schema
from perilune_core.settings import (
    AlgorithmSettings,
    Count,
    ExplorationSettings,
    Fraction,
    Natural,
    NonNegative,
    Positive,
)
from perilune_core.spaces import Moves, Spaces


def _of_kind(*kinds: str) -> Callable[[ExplorationSettings], ExplorationSettings]:
    def check(exploration: ExplorationSettings) -> ExplorationSettings:
        if exploration.kind not in kinds:
            raise ValueError(f"kind must be {' or '.join(kinds)} for this algorithm")
        return exploration

    return check


Rate = Annotated[Positive, Field(le=1)]
Noise = Annotated[ExplorationSettings, AfterValidator(_of_kind("gaussian", "ornstein-uhlenbeck"))]
Epsilon = Annotated[ExplorationSettings, AfterValidator(_of_kind("epsilon-greedy"))]
Sampled = Annotated[ExplorationSettings, AfterValidator(_of_kind("policy"))]


class Td3Settings(AlgorithmSettings):
    exploration: Noise = ExplorationSettings()
    tau: Rate = 0.005
    actor_learning_rate_scale: Positive = 1.0
    saturation_penalty: NonNegative = 0.0
    twin_critics: bool = True
    target_noise: NonNegative = 0.2
    target_noise_clip: NonNegative = 0.5
    policy_delay: Annotated[Count, Field(le=16)] = 2


class DdpgSettings(Td3Settings):
    """TD3 with its three fixes off."""

    twin_critics: bool = False
    target_noise: NonNegative = 0.0
    policy_delay: Annotated[Count, Field(le=16)] = 1


class SacSettings(AlgorithmSettings):
    exploration: Sampled = ExplorationSettings(kind="policy")
    tau: Rate = 0.005
    initial_temperature: Positive = 1.0
    target_entropy_per_action: float = -1.0


class DqnSettings(AlgorithmSettings):
    exploration: Epsilon = ExplorationSettings(kind="epsilon-greedy", scale=0.05, decay_from=1.0)
    target_every: Count = 250
    double: bool = True
    dueling: bool = True
    max_gradient_norm: Positive | None = 10.0


Simulations = Annotated[Count, Field(le=100_000)]


class AlphaZeroSettings(AlgorithmSettings):
    unused: ClassVar[frozenset[str]] = frozenset(
        {f"algorithm.{key}" for key in AlgorithmSettings.model_fields}
        - {f"algorithm.{key}" for key in ("name", "batch_size")}
        - {"algorithm.learning_rate", "algorithm.final_learning_rate"}
        | {"replay.prefill"}
    )

    blocks: Annotated[Count, Field(le=64)] = 3
    channels: Annotated[Count, Field(le=1024)] = 32
    weight_penalty: NonNegative = 1e-4
    symmetries: bool = True
    simulations: Annotated[Simulations, Field(ge=2)] = 50
    puct: Positive = 1.5
    noise_share: Fraction = 0.25
    noise_spread: Positive = 10.0
    temperature: NonNegative = 1.0
    temperature_moves: Natural = 10
    final_temperature: NonNegative = 0.0
    match_simulations: Simulations = 100
    rollout_simulations: Annotated[Simulations, Field(ge=2)] = 200
    worker_gpu: Fraction = 0.0

    def columns(self, spaces: Spaces) -> Schema:
        assert isinstance(spaces.actions, Moves)
        return {
            "planes": Column(spaces.actions.planes_dtype, spaces.layout.vector.shape),
            "policy": Column("float32", (spaces.actions.size,), bound=1.0),
            "outcome": Column("float32", bound=1.0),
        }

    def temperature_at(self, move_number: int) -> float:
        return self.temperature if move_number < self.temperature_moves else self.final_temperature
