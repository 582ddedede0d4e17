"""One settings class for each algorithm. They live apart from the updates, which import torch."""

from collections.abc import Callable
from typing import Annotated

from pydantic import AfterValidator, Field

from perilune_core.settings import (
    AlgorithmSettings,
    Count,
    ExplorationSettings,
    NonNegative,
    Positive,
)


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
