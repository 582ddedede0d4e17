"""How parameters move: Adam, and target networks."""

import copy
from collections.abc import Iterable

import torch
from torch import Tensor, nn

from perilune_core.networks.mlp import Mlp


class Adam(nn.Module):
    """Adam in one fused kernel, with its state as buffers.

    torch.optim is avoided because it imports the compiler stack, which takes seconds.
    """

    mean: Tensor
    square: Tensor
    steps: Tensor
    rate: Tensor

    def __init__(
        self,
        parameters: Tensor | Iterable[Tensor],
        rate_scale: float = 1.0,
        max_norm: float | None = None,
    ) -> None:
        super().__init__()
        # In a list, so that they are not registered twice.
        self._moved = [parameters] if isinstance(parameters, Tensor) else list(parameters)
        for each in self._moved:  # the fused kernel walks memory, whatever the strides
            each.data = each.data.contiguous()
        self._rate_scale, self._max_norm = rate_scale, max_norm
        for name in ("mean", "square"):
            self.register_buffer(name, torch.zeros(sum(each.numel() for each in self._moved)))
        self.register_buffer("steps", torch.zeros(()))
        self.register_buffer("rate", torch.zeros(()), persistent=False)

    def set_rate(self, learning_rate: float) -> None:
        self.rate.fill_(learning_rate * self._rate_scale)

    def minimize(self, loss: Tensor, through: Tensor | None = None) -> None:
        """If `through` came from an encoder, it gets the gradient from which that will learn."""
        inputs = [through] if through is not None and through.requires_grad else []
        gradients = list(torch.autograd.grad(loss, self._moved + inputs, materialize_grads=True))
        for tensor in inputs:
            tensor.grad = gradients.pop() + (0 if tensor.grad is None else tensor.grad)
        self.step(gradients)

    @torch.no_grad()
    def step(self, gradients: list[Tensor]) -> None:
        gradients = [gradient.contiguous() for gradient in gradients]
        if self._max_norm is not None:
            norm = torch.linalg.vector_norm(gradients[0])
            for gradient in gradients[1:]:
                norm = norm.hypot(torch.linalg.vector_norm(gradient))
            share = (self._max_norm / (norm + 1e-6)).clamp(max=1.0)
            gradients = [gradient * share for gradient in gradients]
        self.steps += 1
        torch._fused_adam_(
            self._moved, gradients, self.shaped(self.mean), self.shaped(self.square), [],
            [self.steps] * len(gradients), lr=self.rate, beta1=0.9, beta2=0.999, eps=1e-8,
            weight_decay=0.0, amsgrad=False, maximize=False,
        )  # fmt: skip

    def shaped(self, flat: Tensor) -> list[Tensor]:
        pieces = flat.split_with_sizes([each.numel() for each in self._moved])
        return [piece.view_as(each) for piece, each in zip(pieces, self._moved, strict=True)]


def target_of(network: Mlp) -> Mlp:
    return copy.deepcopy(network).requires_grad_(False)


def follow(target: Mlp, network: Mlp, share: float | Tensor) -> None:
    """Polyak averaging; a share of 1 copies."""
    target.flat.lerp_(network.flat.detach(), share)
    if target.dormancy and network.dormancy:
        target.dormancy.follow(network.dormancy)
