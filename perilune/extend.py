"""The parts from which a user's own algorithm is built. Importing this imports torch."""

from typing import TYPE_CHECKING

from perilune.roles import load
from perilune_core.algorithm_settings import DqnSettings, SacSettings, Td3Settings
from perilune_core.arrays import Arrays, under
from perilune_core.networks.mlp import Mlp
from perilune_core.settings import AlgorithmSettings
from perilune_core.spaces import Spaces

if TYPE_CHECKING:
    from learner.algorithms.algorithm import Algorithm, Transitions
    from learner.algorithms.dqn import Dqn
    from learner.algorithms.optimizer import Adam, follow, target_of
    from learner.algorithms.sac import Sac
    from learner.algorithms.td3 import Td3
else:
    Algorithm = load("learner.algorithms.algorithm:Algorithm")
    Transitions = load("learner.algorithms.algorithm:Transitions")
    Adam = load("learner.algorithms.optimizer:Adam")
    follow = load("learner.algorithms.optimizer:follow")
    target_of = load("learner.algorithms.optimizer:target_of")
    Dqn = load("learner.algorithms.dqn:Dqn")
    Sac = load("learner.algorithms.sac:Sac")
    Td3 = load("learner.algorithms.td3:Td3")

__all__ = [
    "Adam",
    "Algorithm",
    "AlgorithmSettings",
    "Arrays",
    "Dqn",
    "DqnSettings",
    "Mlp",
    "Sac",
    "SacSettings",
    "Spaces",
    "Td3",
    "Td3Settings",
    "Transitions",
    "follow",
    "target_of",
    "under",
]
