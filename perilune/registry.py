"""The algorithms. A new one is a settings class, a file in learner/algorithms, and a line here."""

from typing import NamedTuple

from perilune_core.algorithm_settings import DdpgSettings, DqnSettings, SacSettings, Td3Settings
from perilune_core.settings import AlgorithmSettings


class Entry(NamedTuple):
    settings: type[AlgorithmSettings]
    update: str  # module:class in learner/algorithms
    actions: str
    preset: str  # its good defaults
    collector: str = "collectors:TransitionCollector"  # module:class in actors


# The preset when neither a preset nor an algorithm is named, by the kind of actions.
DEFAULT_PRESETS = {"continuous": "fast", "discrete": "dqn"}

ALGORITHMS = {
    "td3": Entry(Td3Settings, "td3:Td3", "continuous", "td3"),
    "ddpg": Entry(DdpgSettings, "td3:Td3", "continuous", "ddpg"),
    "sac": Entry(SacSettings, "sac:Sac", "continuous", "sac"),
    "dqn": Entry(DqnSettings, "dqn:Dqn", "discrete", "dqn"),
}


def fitting(actions: str) -> list[str]:
    return [name for name, entry in ALGORITHMS.items() if entry.actions == actions]
