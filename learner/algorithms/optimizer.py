"""How parameters move: Adam, and target networks."""

import copy

import torch
from torch import Tensor, nn

from perilune_core.networks.mlp import Mlp


class Adam(nn.Module):
    """Adam on one flat parameter, in one fused kernel, with its state as buffers.

    torch.optim is avoided because it imports the compiler stack, which takes seconds.
    """

    mean: Tensor
    square: Tensor
    steps: Tensor
    rate: Tensor

    def __init__(
        self, parameter: Tensor, rate_scale: float = 1.0, max_norm: float | None = None
    ) -> None:
        super().__init__()
        self._parameters_moved = [parameter]  # in a list, so that it is not registered twice
        self._rate_scale, self._max_norm = rate_scale, max_norm
        self.register_buffer("mean", torch.zeros_like(parameter))
        self.register_buffer("square", torch.zeros_like(parameter))
        self.register_buffer("steps", torch.zeros(()))
        self.register_buffer("rate", torch.zeros(()), persistent=False)

    def set_rate(self, learning_rate: float) -> None:
        self.rate.fill_(learning_rate * self._rate_scale)

    def minimize(self, loss: Tensor) -> None:
        (gradient,) = torch.autograd.grad(loss, self._parameters_moved)
        with torch.no_grad():
            if self._max_norm is not None:
                norm = torch.linalg.vector_norm(gradient)
                gradient = gradient * (self._max_norm / (norm + 1e-6)).clamp(max=1.0)
            self.steps += 1
            torch._fused_adam_(
                self._parameters_moved, [gradient], [self.mean], [self.square], [], [self.steps],
                lr=self.rate, beta1=0.9, beta2=0.999, eps=1e-8,
                weight_decay=0.0, amsgrad=False, maximize=False,
            )  # fmt: skip


def target_of(network: Mlp) -> Mlp:
    return copy.deepcopy(network).requires_grad_(False)


def follow(target: Mlp, network: Mlp, share: float | Tensor) -> None:
    """Polyak averaging; a share of 1 copies."""
    target.flat.lerp_(network.flat.detach(), share)
    if target.skips_dormant:  # a unit that has woken in the network is about to in its target
        target.silence.clamp_(max=network.silence)
