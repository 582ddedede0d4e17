"""A dense layer whose backward pass leaves out the units that fired for no row of the batch.

Such a unit's gradient is exactly zero, so the result is autograd's up to the order of summation.
In a 400 x 300 network on the lander that is over half of the second layer.
"""

from typing import Any

import torch
from torch import Tensor

# Above this share of firing units, gathering them costs more than the smaller products save.
_WORTH_GATHERING = 0.9

# Its shapes depend on the data, so it is an operator of its own, which a tape replays whole.
_library = torch.library.Library("perilune", "FRAGMENT")  # type: ignore[no-untyped-call]
_library.define(  # type: ignore[no-untyped-call]
    "firing_backward(Tensor grad, Tensor x, Tensor weight, Tensor y, "
    "Tensor(a!)? grad_x, Tensor(b!)? grad_weight) -> ()"
)


@torch.library.impl(_library, "firing_backward", "CPU")
def _firing_backward(
    grad: Tensor,
    x: Tensor,
    weight: Tensor,
    y: Tensor,
    grad_x: Tensor | None,
    grad_weight: Tensor | None,
) -> None:
    for member, activity in enumerate(y.sum(1)):
        firing = activity.nonzero()[:, 0]
        gather = len(firing) < _WORTH_GATHERING * len(activity)
        used = grad[member].index_select(1, firing) if gather else grad[member]
        if grad_x is not None:
            rows = weight[member].index_select(0, firing) if gather else weight[member]
            torch.mm(used, rows, out=grad_x[member])
        if grad_weight is not None and gather:
            grad_weight[member].zero_().index_copy_(0, firing, used.T @ x[member])
        elif grad_weight is not None:
            torch.mm(used.T, x[member], out=grad_weight[member])


class RectifiedDense(torch.autograd.Function):
    """relu(x Wᵀ + b), for x [members, B, in], W [members, out, in] and b [members, 1, out]."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        y = torch.baddbmm(bias, x, weight.mT).relu_()
        ctx.save_for_backward(x, weight, y)
        return y

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, y = ctx.saved_tensors
        needs_x, needs_weight, needs_bias = ctx.needs_input_grad
        grad = torch.ops.aten.threshold_backward(grad, y, 0)
        grad_x = x.new_empty(x.shape) if needs_x else None
        grad_weight = torch.empty_like(weight) if needs_weight else None
        torch.ops.perilune.firing_backward(grad, x, weight, y, grad_x, grad_weight)
        return grad_x, grad_weight, grad.sum(1, keepdim=True) if needs_bias else None
