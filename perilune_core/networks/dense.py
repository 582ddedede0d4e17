"""A layer for the CPU, with bias and ReLU in one kernel and each product laid out to be quick."""

from typing import Any

import torch
from torch import Tensor

_NARROW = 16


def is_wide(weight: Tensor) -> bool:
    """In a narrower layer, time goes to memory and calls, not to arithmetic."""
    return min(weight.shape[1:]) >= 64 and weight.shape[1] * weight.shape[2] >= 128 * 128


def product(a: Tensor, b: Tensor) -> Tensor:
    """MKL is several times slower for a result of few columns than for one of few rows."""
    return b.mT.bmm(a.mT).mT if b.shape[2] < _NARROW <= a.shape[1] else a.bmm(b)


class Dense(torch.autograd.Function):
    """x Wᵀ + b or its ReLU, for x [members, B, in], W [members, out, in] and b [members, 1, out].

    The products are in `dtype`, and all else is in the weights' own.
    """

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, dtype: torch.dtype, rectified: bool
    ) -> Tensor:
        x, weight = x.to(dtype), weight.to(dtype)
        if rectified:
            y = torch._add_relu_(x.bmm(weight.mT).to(bias.dtype), bias)
        else:
            y = torch.baddbmm(bias, x, weight.mT)
        ctx.rectified = rectified
        ctx.save_for_backward(x, weight, y)
        return y

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, y = ctx.saved_tensors
        needs_x, needs_weight, needs_bias, _, _ = ctx.needs_input_grad
        grad = torch.ops.aten.threshold_backward(grad, y, 0) if ctx.rectified else grad
        grad_bias, grad = grad.sum(1, keepdim=True) if needs_bias else None, grad.to(x.dtype)
        return (
            product(grad, weight).to(y.dtype) if needs_x else None,
            product(grad.mT, x).to(y.dtype) if needs_weight else None,
            grad_bias,
            None,
            None,
        )
