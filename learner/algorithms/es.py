"""Evolution strategies with mirrored noise and ranked returns (Salimans et al. 2017)."""

import numpy as np
from torch import Tensor

from perilune_core.arrays import Array, Arrays, under
from perilune_core.networks.mlp import Mlp
from perilune_core.perturbation import noise
from perilune_core.round_settings import EsSettings
from perilune_core.spaces import Spaces

from .algorithm import Algorithm, Gradient, Plan, Round
from .optimizer import Adam


class Es(Algorithm):
    Batch = Gradient
    capturable = True

    def __init__(self, settings: EsSettings, spaces: Spaces) -> None:
        super().__init__()
        self.settings = settings
        self.head = "tanh" if spaces.actions.kind == "continuous" else "categorical"
        self.actor = Mlp([spaces.observation_size, *settings.hidden, spaces.actions.size])
        self.optimizer = Adam(self.actor.flat)

    def plan(self, steps: Round) -> Plan:
        rows = steps.rows
        ascent = self.estimate(rows["seed"], rows["sign"], centred_ranks(rows["return"]))
        fields = {"gradient": -ascent[None], "losses": -rows["return"].mean()[None, None]}
        return Plan(fields, np.zeros((1, 1), int))

    def estimate(self, seeds: Array, signs: Array, fitness: Array) -> Array:
        """mean(ε F(θ + σ ε)) / σ."""
        size = self.actor.flat.numel()
        distinct, pair = np.unique(seeds, return_inverse=True)
        total = np.zeros(size)
        for seed, weight in zip(distinct, np.bincount(pair, signs * fitness), strict=True):
            total += weight * noise(seed, size)
        return total / (len(seeds) * self.settings.sigma)

    def update(self, batch: Gradient, phase: int) -> dict[str, Tensor]:
        decay = self.settings.weight_decay * self.actor.flat.detach()
        self.optimizer.step([batch.gradient[0] + decay])
        return {"actor": batch.losses[0, 0].clone()}

    def actor_arrays(self) -> Arrays:
        return under("actor", self.actor.arrays())


def centred_ranks(returns: Array) -> Array:
    """From -0.5 to 0.5. Equal returns share a rank, so ties give no gradient."""
    ordered = np.sort(returns)
    ranks = (ordered.searchsorted(returns, "left") + ordered.searchsorted(returns, "right") - 1) / 2
    return ranks / (len(returns) - 1) - 0.5
