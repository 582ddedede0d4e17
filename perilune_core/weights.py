"""A policy's weights, alone or with its critic, and their safetensors file."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import safetensors
import safetensors.numpy

from perilune_core.arrays import Arrays
from perilune_core.errors import BadInput
from perilune_core.files import read_whole

FORMAT_VERSION = 2


@dataclass(frozen=True)
class Weights:
    """`head` says how the actor's output becomes an action. docs/run-folder.md lists the arrays."""

    head: str
    arrays: Arrays


@dataclass(frozen=True)
class Snapshot:
    """The actor, critic and normaliser of one update, and its evaluation once there is one."""

    weights: Weights
    env_steps: int
    updates: int
    evaluation: dict[str, Any] = field(default_factory=dict)

    def to_bytes(self, **more: Any) -> bytes:
        facts = {
            "format_version": FORMAT_VERSION,
            "head": self.weights.head,
            "env_steps": self.env_steps,
            "updates": self.updates,
            "evaluation": self.evaluation,
        }
        return safetensors.numpy.save(self.weights.arrays, {"perilune": json.dumps(facts | more)})

    @classmethod
    def from_bytes(cls, data: bytes, source: Path) -> "Snapshot":
        arrays = safetensors.numpy.load(data)  # which does not give the header's metadata
        header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
        facts = json.loads(header["__metadata__"]["perilune"])
        check_format(facts["format_version"], source)
        weights = Weights(facts["head"], arrays)
        return cls(weights, facts["env_steps"], facts["updates"], facts["evaluation"])

    @classmethod
    def read(cls, path: Path) -> "Snapshot":
        try:
            return cls.from_bytes(read_whole(path), path)
        except (OSError, KeyError, json.JSONDecodeError, safetensors.SafetensorError) as error:
            raise BadInput(f"{path} is not a readable Perilune policy: {error}") from error


def check_format(version: int, path: Path) -> None:
    if version > FORMAT_VERSION:
        raise BadInput(
            f"{path} has format {version}, and this Perilune reads up to {FORMAT_VERSION}: upgrade"
        )
