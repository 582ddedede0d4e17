"""The algorithms. A new one is a settings class, a file in learner/algorithms, and a line here."""

from typing import NamedTuple

from perilune_core import round_settings as rounds
from perilune_core import user_code
from perilune_core.algorithm_settings import DdpgSettings, DqnSettings, SacSettings, Td3Settings
from perilune_core.errors import BadInput, did_you_mean
from perilune_core.settings import AlgorithmSettings
from perilune_core.spaces import Spaces

TRANSITIONS = "collectors:TransitionCollector"
_ROLLOUTS = "rollouts:RolloutCollector"
_ANY = ("continuous", "discrete", "multi-discrete")


class Entry(NamedTuple):
    settings: type[AlgorithmSettings]
    update: str  # module:class in learner/algorithms, or a user's own
    actions: tuple[str, ...]
    preset: str  # its good defaults
    collector: str = TRANSITIONS  # module:class in actors
    lends: str | None = None  # a method of the update, which the collector is handed


# The preset when neither a preset nor an algorithm is named, by the kind of actions.
DEFAULT_PRESETS = {"continuous": "fast", "discrete": "dqn", "multi-discrete": "ppo"}

ALGORITHMS = {
    "td3": Entry(Td3Settings, "td3:Td3", ("continuous",), "td3"),
    "ddpg": Entry(DdpgSettings, "td3:Td3", ("continuous",), "ddpg"),
    "sac": Entry(SacSettings, "sac:Sac", ("continuous",), "sac"),
    "dqn": Entry(DqnSettings, "dqn:Dqn", ("discrete",), "dqn"),
    "ppo": Entry(rounds.PpoSettings, "ppo:Ppo", _ANY, "ppo", _ROLLOUTS),
    "a2c": Entry(rounds.A2cSettings, "a2c:A2c", _ANY, "a2c", _ROLLOUTS),
    "a3c": Entry(
        rounds.A3cSettings, "a2c:A3c", _ANY, "a3c", "rollouts:GradientCollector", "gradient"
    ),
    "reinforce": Entry(
        rounds.ReinforceSettings, "reinforce:Reinforce", _ANY, "reinforce", _ROLLOUTS
    ),
    "actor-critic": Entry(
        rounds.ActorCriticSettings, "actor_critic:ActorCritic", _ANY, "actor-critic", _ROLLOUTS
    ),
    "grpo": Entry(rounds.GrpoSettings, "ppo:Grpo", _ANY, "grpo", _ROLLOUTS),
    "es": Entry(rounds.EsSettings, "es:Es", _ANY, "es", "evolution:PerturbationCollector"),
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
