"""What passes between the supervisor and a role. No role knows Ray."""

from dataclasses import dataclass, field
from typing import Any, Protocol

from perilune_core.arrays import Arrays
from perilune_core.weights import Snapshot


class Role(Protocol):
    def step(self) -> bool:
        """Do one short piece of work. False says there was none, or there is news to report."""

    def report(self) -> Any:
        """What has happened since the last report."""

    def close(self) -> None: ...


@dataclass(frozen=True)
class WorkerReport:
    steps: int  # in this worker's whole life
    episodes: int
    waited_seconds: float
    cpu_seconds: float


@dataclass(frozen=True)
class LearnerReport:
    updates: int
    env_steps: int  # the steps that those updates stand for
    snapshots: list[Snapshot]
    losses: dict[str, float]
    seconds: float  # since the last report, leaving out the time before the first update
    waited_seconds: float
    hardware: dict[str, str | int]
    state: "LearnerState | None"  # now and then, so that the learner's death costs little


@dataclass(frozen=True)
class LearnerState:
    updates: int = 0
    env_steps: int = 0
    arrays: Arrays = field(default_factory=dict)
