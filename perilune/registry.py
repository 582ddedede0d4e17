"""The algorithms. A new one is a settings class, a file in learner/algorithms, and a line here."""

from collections.abc import Callable
from typing import NamedTuple

from perilune_core import round_settings as rounds
from perilune_core import user_code
from perilune_core.algorithm_settings import (
    AlphaZeroSettings,
    DdpgSettings,
    DqnSettings,
    SacSettings,
    Td3Settings,
)
from perilune_core.errors import BadInput, did_you_mean
from perilune_core.games import read_game
from perilune_core.gym_spaces import read_spaces
from perilune_core.settings import AlgorithmSettings, EnvSettings
from perilune_core.spaces import Spaces

_ANY = ("continuous", "discrete", "multi-discrete")


class Family(NamedTuple):
    """The parts of the runtime that algorithms of one kind share, each as module:name."""

    collector: str = "collectors:TransitionCollector"  # in actors
    feed: str = "feed:Feed"  # in learner
    evaluation: str = "evaluator:evaluation"  # in actors
    lends: str | None = None  # a method of the update, which the collector is handed
    read_spaces: Callable[[EnvSettings, bool], Spaces] = read_spaces


_ROLLOUTS = Family("rollouts:RolloutCollector", "round_feed:RoundFeed")
_GRADIENTS = _ROLLOUTS._replace(collector="rollouts:GradientCollector", lends="gradient")
_RETURNS = _ROLLOUTS._replace(collector="evolution:PerturbationCollector")
_GAMES = Family("self_play:SelfPlay", "feed:PositionFeed", "matches:evaluation", None, read_game)


class Entry(NamedTuple):
    settings: type[AlgorithmSettings]
    update: str  # module:class in learner/algorithms, or a user's own
    actions: tuple[str, ...]
    preset: str  # its good defaults
    family: Family = Family()


# The preset when neither a preset nor an algorithm is named, by the kind of actions.
DEFAULT_PRESETS = {"continuous": "fast", "discrete": "dqn", "multi-discrete": "ppo"}

ALGORITHMS = {
    "td3": Entry(Td3Settings, "td3:Td3", ("continuous",), "td3"),
    "ddpg": Entry(DdpgSettings, "td3:Td3", ("continuous",), "ddpg"),
    "sac": Entry(SacSettings, "sac:Sac", ("continuous",), "sac"),
    "dqn": Entry(DqnSettings, "dqn:Dqn", ("discrete",), "dqn"),
    "ppo": Entry(rounds.PpoSettings, "ppo:Ppo", _ANY, "ppo", _ROLLOUTS),
    "a2c": Entry(rounds.A2cSettings, "a2c:A2c", _ANY, "a2c", _ROLLOUTS),
    "a3c": Entry(rounds.A3cSettings, "a2c:A3c", _ANY, "a3c", _GRADIENTS),
    "reinforce": Entry(
        rounds.ReinforceSettings, "reinforce:Reinforce", _ANY, "reinforce", _ROLLOUTS
    ),
    "actor-critic": Entry(
        rounds.ActorCriticSettings, "actor_critic:ActorCritic", _ANY, "actor-critic", _ROLLOUTS
    ),
    "grpo": Entry(rounds.GrpoSettings, "ppo:Grpo", _ANY, "grpo", _ROLLOUTS),
    "es": Entry(rounds.EsSettings, "es:Es", _ANY, "es", _RETURNS),
    "alphazero": Entry(
        AlphaZeroSettings, "alphazero:AlphaZero", ("board-game",), "alphazero", _GAMES
    ),
}


# What a preset that was not asked for by name changes for images, whose updates cost far more.
FOR_IMAGES = {"batch_size": 32, "round_steps": 512}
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


def family(name: str | None) -> Family:
    """A user's algorithm is off-policy, and is not loaded for this, as it would import torch."""
    return ALGORITHMS[name].family if name in ALGORITHMS else Family()


def misfit(name: str, spaces: Spaces) -> str | None:
    """Why it cannot work on these spaces."""
    its = entry(name)
    if spaces.actions.kind not in its.actions:
        return f"needs {' or '.join(its.actions)} actions, and these are {spaces.actions.kind}"
    if spaces.layout.images and "algorithm.encoder" in its.settings.unused:
        return "trains no encoder, so it takes images only flat, with env.images=false"
    return None


def fitting(spaces: Spaces) -> list[str]:
    return [name for name in ALGORITHMS if not misfit(name, spaces)]
