"""The algorithms. A new one is a settings class, a file in learner/algorithms, and a line here."""

from typing import NamedTuple

from perilune_core import user_code
from perilune_core.algorithm_settings import DdpgSettings, DqnSettings, SacSettings, Td3Settings
from perilune_core.errors import BadInput, did_you_mean
from perilune_core.settings import AlgorithmSettings

TRANSITIONS = "collectors:TransitionCollector"


class Entry(NamedTuple):
    settings: type[AlgorithmSettings]
    update: str  # module:class in learner/algorithms, or a user's own
    actions: str
    preset: str  # its good defaults
    collector: str = TRANSITIONS  # module:class in actors


# The preset when neither a preset nor an algorithm is named, by the kind of actions.
DEFAULT_PRESETS = {"continuous": "fast", "discrete": "dqn"}

ALGORITHMS = {
    "td3": Entry(Td3Settings, "td3:Td3", "continuous", "td3"),
    "ddpg": Entry(DdpgSettings, "td3:Td3", "continuous", "ddpg"),
    "sac": Entry(SacSettings, "sac:Sac", "continuous", "sac"),
    "dqn": Entry(DqnSettings, "dqn:Dqn", "discrete", "dqn"),
}


# What a preset that was not asked for by name changes for images, whose updates cost far more.
FOR_IMAGES = {"algorithm": {"batch_size": 32}}
# A user's algorithm starts from the defaults of ours that acts in the same way.
_LIKE = {"tanh": "td3", "tanh-gaussian": "sac", "greedy": "dqn"}


def entry(name: str) -> Entry:
    if name in ALGORITHMS:
        return ALGORITHMS[name]
    if ":" not in name:
        raise BadInput(f"there is no algorithm {name!r}. {did_you_mean(name, ALGORITHMS)}")
    try:
        own = user_code.load(name)
        like = ALGORITHMS[_LIKE[own.head]]
    except BadInput:
        raise
    except Exception as error:
        raise BadInput(
            f"cannot use the algorithm {name}: {type(error).__name__}: {error}\n"
            f"It must be a perilune.extend.Algorithm whose head is one of {', '.join(_LIKE)}."
        ) from error
    return like._replace(settings=getattr(own, "Settings", like.settings), update=name)


def fitting(actions: str) -> list[str]:
    return [name for name, entry in ALGORITHMS.items() if entry.actions == actions]
