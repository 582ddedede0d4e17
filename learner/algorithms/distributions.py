"""A stochastic policy's actions: independent Gaussians, or one or several categoricals."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from perilune_core.arrays import Arrays
from perilune_core.spaces import Actions

_ILLEGAL = -1e9  # finite, since 0 times infinity would spoil the entropy


class Gaussian(nn.Module):
    """The output is the mean. The spread is learned, but is the same in every state."""

    head = "gaussian"

    def __init__(self, actions: Actions, initial_std: float) -> None:
        super().__init__()
        self.log_std = nn.Parameter(torch.full([actions.size], math.log(initial_std)))

    def forward(self, mean: Tensor, action: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor]:
        """The actions' log-densities [B], and the entropy."""
        z = (action - mean) * (-self.log_std).exp()
        log_scale = (self.log_std + 0.5 * math.log(2 * math.pi)).sum()
        return -0.5 * (z * z).sum(-1) - log_scale, log_scale + 0.5 * len(self.log_std)

    def arrays(self) -> Arrays:
        return {"log_std": self.log_std.detach().cpu().numpy().copy()}


class Categorical(nn.Module):
    """The output is the logits of each choice, end to end."""

    head = "categorical"

    def __init__(self, actions: Actions) -> None:
        super().__init__()
        self._sizes = np.diff(actions.edges).tolist()

    def forward(self, logits: Tensor, action: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor]:
        logits = logits if mask is None else logits.where(mask, _ILLEGAL)
        choices = action.long().view(len(action), -1, 1).unbind(1)
        parts = logits.split_with_sizes(self._sizes, 1) if len(choices) > 1 else [logits]
        log_ps = [part.log_softmax(1) for part in parts]
        taken = [log_p.gather(1, choice) for log_p, choice in zip(log_ps, choices, strict=True)]
        log_p = torch.cat(log_ps, 1)
        return torch.cat(taken, 1).sum(1), -(log_p.exp() * log_p).sum(1)

    def arrays(self) -> Arrays:
        return {}


def distribution_for(actions: Actions, initial_std: float) -> Gaussian | Categorical:
    return Gaussian(actions, initial_std) if actions.kind == "continuous" else Categorical(actions)
