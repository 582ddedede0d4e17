"""Runs as a page sees them, grouped by their settings across seeds."""

import json
from dataclasses import dataclass, field
from typing import Any

from perilune_core.files import Record

# These do not tell one experiment from another.
_INCIDENTAL = ("seed", "metrics.", "checkpoint.", "replay.host", "replay.port", "replay.token_file")
_KEYS_IN_A_LABEL = 3


@dataclass(frozen=True)
class RunView:
    name: str
    settings: dict[str, Any]  # by dotted key
    status: Record
    evaluations: list[Record]
    q_samples: Record = field(default_factory=dict)
    threshold: float | None = None

    @property
    def experiment(self) -> dict[str, str]:
        chosen = ("workers.count",) if self.settings.get("workers.auto") else ()  # by the run
        return {
            key: value if isinstance(value, str) else json.dumps(value, default=str)
            for key, value in sorted(self.settings.items())
            if not key.startswith(_INCIDENTAL + chosen)
        }

    @property
    def steps_to_threshold(self) -> int | None:
        lines = self.evaluations if self.threshold is not None else []
        return next((e["env_steps"] for e in lines if e["return_mean"] >= self.threshold), None)


@dataclass(frozen=True)
class Group:
    label: str
    runs: list[RunView]


def grouped(runs: list[RunView]) -> list[Group]:
    members: dict[str, list[RunView]] = {}
    for run in runs:
        members.setdefault(repr(run.experiment), []).append(run)
    experiments = [each[0].experiment for each in members.values()]
    return [
        Group(_label(each[0], number, experiments), each)
        for number, each in enumerate(members.values(), 1)
    ]


def differing(experiments: list[dict[str, str]]) -> list[str]:
    keys = sorted({key for experiment in experiments for key in experiment})
    return [key for key in keys if len({each.get(key) for each in experiments}) > 1]


def _label(run: RunView, number: int, experiments: list[dict[str, str]]) -> str:
    """Its algorithm, and what sets it apart from that algorithm's other groups."""
    own = run.experiment
    name = own.get("algorithm.name", "unknown")
    keys = differing(
        [each for each in experiments if each.get("algorithm.name", "unknown") == name]
    )
    parts = [name.rpartition(":")[2]]
    parts += [own.get("env.id", "").rpartition(":")[2]] * ("env.id" in differing(experiments))
    if len(keys := [key for key in keys if key != "env.id"]) > _KEYS_IN_A_LABEL:
        return f"{', '.join(parts)} (group {number})"
    shown = (f"{key.removeprefix('algorithm.')}={own.get(key, 'none')}" for key in keys)
    return ", ".join([*parts, *shown])
