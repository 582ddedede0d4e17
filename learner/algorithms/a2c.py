"""Advantage actor-critic (Mnih et al. 2016): synchronous as A2C, and asynchronous as A3C."""

import numpy as np
import torch
from torch import Tensor

from perilune_core.arrays import Arrays, within
from perilune_core.round_settings import A2cSettings, A3cSettings
from perilune_core.spaces import Spaces
from perilune_core.weights import Weights

from .algorithm import Gradient, Plan, Round, in_order
from .policy_gradient import PolicyGradient, Steps

_LOSSES = ("actor", "entropy", "critic")


class A2c(PolicyGradient):
    capturable = True

    def __init__(self, settings: A2cSettings | A3cSettings, spaces: Spaces) -> None:
        super().__init__(settings, spaces, critic_inputs=0)

    def estimates(self, steps: Round) -> Arrays:
        """With λ = 1, the n-step return to the end of the round or of the episode."""
        return self.value_estimates(steps, self.settings.gae_lambda)


class A3c(A2c):
    """Workers hold a copy and call `gradient`. The learner's `update` applies what they send."""

    Batch = Gradient
    capturable = True

    def __init__(self, settings: A3cSettings, spaces: Spaces) -> None:
        super().__init__(settings, spaces)
        self._layout = spaces.layout

    def gradient(self, weights: Weights, rows: Arrays) -> Arrays:
        parameters = list(self.parameters())
        with torch.no_grad():
            for index, parameter in enumerate(parameters):
                parameter.copy_(torch.tensor(weights.arrays[f"parameters.{index}"]))
        rows = in_order(rows, float(weights.arrays["reward_scale"]))
        scaling = within("observation", weights.arrays)
        now, following = (
            self._layout.flat(self._layout.of(rows, s), scaling) for s in ("", "next_")
        )
        fields = super().plan(Round(rows, now, following, np.random.default_rng(0), 0.0)).fields
        fields |= {"observation": now, "weight": np.ones(len(now))}
        floats = {
            name: a if a.dtype == bool else a.astype(np.float32) for name, a in fields.items()
        }
        loss, parts = self.losses(Steps(**{name: torch.tensor(a) for name, a in floats.items()}))
        return {
            "gradient": torch.cat(torch.autograd.grad(loss, parameters)).numpy()[None],
            "losses": np.array([[parts[name].item() for name in _LOSSES]], np.float32),
        }

    def plan(self, steps: Round) -> Plan:
        fields = {name: steps.rows[name] for name in Gradient._fields}
        return Plan(fields, np.arange(len(fields["gradient"]))[:, None])

    def update(self, batch: Gradient, phase: int) -> dict[str, Tensor]:
        self.optimizer.step(self.optimizer.shaped(batch.gradient[0]))
        return dict(zip(_LOSSES, batch.losses[0].clone(), strict=True))

    def actor_arrays(self) -> Arrays:
        tensors = (parameter.detach().cpu().numpy().copy() for parameter in self.parameters())
        return super().actor_arrays() | {f"parameters.{i}": a for i, a in enumerate(tensors)}
