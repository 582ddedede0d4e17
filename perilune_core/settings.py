"""Every setting of a run that does not belong to one algorithm."""

import contextlib
import json
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SerializeAsAny,
    StringConstraints,
    field_validator,
    model_validator,
)

from perilune_core import machine
from perilune_core.arrays import Schema
from perilune_core.spaces import Spaces

MAX_WORKERS = 1024


def _number(value: Any) -> Any:
    """Takes "1e6" for a whole number, and does not take true for 1."""
    if isinstance(value, bool):
        raise ValueError("must be a number, not true or false")
    with contextlib.suppress(ValueError):  # pydantic then says what is wrong with the text
        return float(value) if isinstance(value, str) and not value.isdigit() else value
    return value


_Number = BeforeValidator(_number)
Count = Annotated[int, Field(ge=1, lt=2**62), _Number]
Natural = Annotated[int, Field(ge=0, lt=2**62), _Number]
Positive = Annotated[float, Field(gt=0), _Number]
NonNegative = Annotated[float, Field(ge=0), _Number]
Fraction = Annotated[float, Field(ge=0, le=1), _Number]
Port = Annotated[int, Field(ge=0, le=65535), _Number]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


def _plain(kwargs: dict[str, Any]) -> dict[str, Any]:
    try:
        json.dumps(kwargs)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"must be numbers, text, lists and mappings ({error}): "
            "quote it, or pass it inside a function that makes the environment"
        ) from error
    return kwargs


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value or ()


Kwargs = Annotated[dict[str, Any], AfterValidator(_plain)]
Reference = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


class WrapperSettings(Section):
    name: Reference
    kwargs: Kwargs = {}


def long_form(wrappers: Any) -> Any:
    """A wrapper may be written `Name`, or `Name: {keyword: value}`."""

    def long(value: Any) -> Any:
        if isinstance(value, dict) and len(value) == 1 and "name" not in value:
            [(name, kwargs)] = value.items()
            return {"name": name, "kwargs": kwargs or {}}
        return {"name": value} if isinstance(value, str) else value

    return list(
        map(
            long, wrappers if isinstance(wrappers, list | tuple) else [wrappers] if wrappers else []
        )
    )


class EnvSettings(Section):
    id: Reference = "LunarLanderContinuous-v3"
    kwargs: Kwargs = {}
    wrappers: Annotated[tuple[WrapperSettings, ...], BeforeValidator(long_form)] = ()
    frame_stack: Annotated[Count, Field(le=64)] = 1
    images: bool = True
    action_mask: bool = True
    files: Annotated[tuple[str, ...], BeforeValidator(_listed)] = ()


class ExplorationSettings(Section):
    """`scale` is the noise's σ for actions in [-1, 1], or ε."""

    kind: Literal["gaussian", "ornstein-uhlenbeck", "epsilon-greedy", "policy"] = "gaussian"
    scale: NonNegative = 0.1
    ladder_to: Positive | None = None
    decay_from: NonNegative | None = None
    decay_steps: Count = 10_000

    @model_validator(mode="after")
    def _usable(self) -> Self:
        if self.ladder_to is not None and self.scale == 0:
            raise ValueError("the ladder is geometric, so ladder_to needs a scale above 0")
        if self.kind == "policy" and self != ExplorationSettings.model_construct(kind="policy"):
            raise ValueError("kind 'policy' draws from the policy itself and takes no other key")
        return self


class Rounds(NamedTuple):
    """How the rows of an algorithm that uses each of them once are collected."""

    size: int  # the work in a round, or 0 where each chunk is used as it comes
    episodes: int = 0  # in one piece of work, which share their start; 0 where that is a step
    lag: int = 0  # the rounds by which a row's policy may trail
    steps_each: int = 0  # of each environment in a chunk, where there are no rounds


class AlgorithmSettings(Section):
    """What the runtime itself needs to know of any algorithm."""

    unused: ClassVar[frozenset[str]] = frozenset()  # keys that it would ignore, and so refuses

    name: str
    gamma: Fraction = 0.99
    batch_size: Count = 256
    n_step: Annotated[Count, Field(le=1000)] = 1
    hidden: Annotated[tuple[Count, ...], Field(min_length=1)] = (256, 256)
    layer_norm: bool = False
    encoder: Reference | None = None
    image_features: Annotated[Count, Field(le=8192)] = 128
    encoder_learning_rate: Positive = 3e-4
    learning_rate: Positive = 1e-3
    final_learning_rate: NonNegative | None = None
    reward_scale: Positive | Literal["auto"] = 1.0
    reward_clip: Positive | None = None
    normalize_observations: bool = False
    exploration: ExplorationSettings = ExplorationSettings()

    @field_validator("exploration", mode="before")
    @classmethod
    def _over_its_own_default(cls, given: Any) -> Any:
        default = cls.model_fields["exploration"].default
        return default.model_dump() | given if isinstance(given, dict) else given

    def columns(self, spaces: Spaces) -> Schema:
        """Of the rows that its workers send."""
        return spaces.transition_schema()

    def rounds(self) -> Rounds | None:
        """None if its rows are replayed from a ring."""
        return None


class UsersAlgorithmSettings(AlgorithmSettings):
    """Stands in for a user's class once that has checked them, so that workers need no torch."""

    model_config = ConfigDict(extra="allow")


class WorkerSettings(Section):
    count: Annotated[Natural, Field(le=MAX_WORKERS)] = 1
    auto: bool = False
    max: Annotated[Count, Field(le=MAX_WORKERS)] = 32
    envs: Annotated[Count, Field(le=1024)] = 8
    hang_seconds: Positive = 60.0
    max_growth_mb: Positive | None = None


class LearnerSettings(Section):
    device: Literal["auto", "cpu", "cuda"] = "auto"
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    threads: Annotated[Count, Field(le=256)] | None = None
    skip_dormant: bool = True
    overlap: bool = False
    plain: bool = False

    def precision_on(self, device: str) -> str:
        if self.precision != "auto":
            return self.precision
        mixed = device == "cpu" and not self.plain and machine.has_bfloat16()
        return "bfloat16" if mixed else "float32"

    @model_validator(mode="after")
    def _plain_is_float32(self) -> Self:
        if self.plain and self.precision == "bfloat16":
            raise ValueError("the plain update is float32: drop either plain or precision")
        return self


class ReplaySettings(Section):
    capacity: Count = 1_000_000
    warmup_steps: Natural = 10_000
    updates_per_step: Positive | None = 1.0
    max_policy_lag: Annotated[Count, Field(ge=4)] = 256
    priority_exponent: Fraction = 0.0
    importance_exponent: Fraction = 0.4
    prefill: Reference | None = None
    host: str = "127.0.0.1"
    port: Port = 0
    address: str | None = None
    token_file: str | None = None
    tls_certificate: str | None = None
    tls_key: str | None = None

    @model_validator(mode="after")
    def _usable(self) -> Self:
        if self.warmup_steps > self.capacity:
            raise ValueError(
                f"warmup_steps ({self.warmup_steps:,}) is above capacity ({self.capacity:,}): "
                "lower replay.warmup_steps or raise replay.capacity"
            )
        if self.address is None and (self.tls_certificate is None) != (self.tls_key is None):
            raise ValueError("TLS needs both tls_certificate and tls_key")
        return self


class EvaluationSettings(Section):
    every_steps: Count = 10_000
    episodes: Annotated[Natural, Field(le=100_000)] = 10
    skip_when_behind: bool = True


class CheckpointSettings(Section):
    every_seconds: Positive = 60.0
    snapshot_every_steps: Count = 50_000


class MetricsSettings(Section):
    host: str = "127.0.0.1"
    port: Port = 0
    tensorboard: bool = False


class RunSettings(Section):
    env: EnvSettings = EnvSettings()
    algorithm: SerializeAsAny[AlgorithmSettings]
    steps: Count = 1_000_000
    seed: Natural = 0
    stop_at_return: Annotated[float, _Number] | None = None
    workers: WorkerSettings = WorkerSettings()
    learner: LearnerSettings = LearnerSettings()
    replay: ReplaySettings = ReplaySettings()
    evaluation: EvaluationSettings = EvaluationSettings()
    checkpoint: CheckpointSettings = CheckpointSettings()
    metrics: MetricsSettings = MetricsSettings()

    def envs_per_worker(self, workers: int | None = None) -> int:
        """Unless the ratio is off they share `workers.envs`, so episodes end just as often."""
        sharing = (workers or self.workers.count or 1) if self.replay.updates_per_step else 1
        return -(-self.workers.envs // sharing)

    def user_code(self) -> list[str]:
        return [name for names in code_in(self.model_dump()).values() for name in names]


def code_in(layer: dict[str, Any]) -> dict[str, list[str]]:
    """The code that settings name, by key. They need not have been checked."""
    env, algorithm = layer.get("env") or {}, layer.get("algorithm") or {}
    wrappers = long_form(env.get("wrappers"))
    named = {
        "env.id": [env.get("id")],
        "env.wrappers": [each.get("name") for each in wrappers if isinstance(each, dict)],
        "algorithm.name": [algorithm.get("name")],
        "algorithm.encoder": [algorithm.get("encoder")],
    }
    code = {key: [str(n).strip() for n in names if ":" in str(n)] for key, names in named.items()}
    return {key: names for key, names in code.items() if names}
