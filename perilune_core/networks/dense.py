"""A ReLU layer for the CPU, with bias and ReLU in one kernel."""

from typing import Any

import torch
from torch import Tensor


def is_wide(weight: Tensor) -> bool:
    """In a narrower layer, time goes to memory and calls, not to arithmetic."""
    return min(weight.shape[1:]) >= 128


class RectifiedDense(torch.autograd.Function):
    """relu(x Wᵀ + b), for x [members, B, in], W [members, out, in] and b [members, 1, out]."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        y = torch._add_relu_(x.bmm(weight.mT), bias)
        ctx.save_for_backward(x, weight, y)
        return y

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, y = ctx.saved_tensors
        needs_x, needs_weight, needs_bias = ctx.needs_input_grad
        grad = torch.ops.aten.threshold_backward(grad, y, 0)
        return (
            grad.bmm(weight) if needs_x else None,
            x.mT.bmm(grad).mT if needs_weight else None,
            grad.sum(1, keepdim=True) if needs_bias else None,
        )
