"""A wide network's last two layers, leaving out the hidden units that have stopped firing.

In a 400 x 300 network on the lander, half of the second layer soon outputs zero for every input.
Every few passes all units are run. One that was silent on several such checks in a row is dormant:
it is taken to be zero, forwards and backwards, until a check sees it fire. The result is exact but
for the rare row on which a dormant unit would have fired between two checks.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

CHECK_EVERY = 11  # a prime, so that checks fall on each of a network's uses in an update
SILENT_CHECKS = 8

_threshold_backward = torch.ops.aten.threshold_backward.grad_input

# Their shapes depend on the data, so these are operators of their own, which a tape replays whole.
_library: Any = torch.library.Library("perilune", "DEF")  # type: ignore[no-untyped-call]
_library.define(
    "awake_forward(Tensor x, Tensor[] layers, Tensor(a!) silence, "
    "Tensor(b!) passes, Tensor(c!) used, Tensor(d!) hidden, Tensor(e!) y) -> ()"
)
_library.define(
    "awake_backward(Tensor grad, Tensor x, Tensor[] layers, Tensor used, "
    "Tensor hidden, Tensor(a!)? grad_x, Tensor(b!)[] grad_layers) -> ()"
)


def _forward(
    x: Tensor,
    layers: list[Tensor],
    silence: Tensor,  # [members, H], the checks since each unit last fired
    passes: Tensor,  # [members], since the last check
    used: Tensor,  # [members, H], filled with which units this pass runs
    hidden: Tensor,  # [members, B, H], whose first columns are filled with their outputs
    y: Tensor,
) -> None:
    weight, bias, head_weight, head_bias = layers
    turns, silences, masks = passes.numpy(), silence.numpy(), used.numpy()
    for m, turn in enumerate(turns.tolist()):
        masks[m] = silences[m] < SILENT_CHECKS if turn else True
        awake = torch.from_numpy(masks[m].nonzero()[0])
        h = hidden[m, :, : awake.shape[0]]
        torch.mm(x[m], weight[m].index_select(0, awake).T, out=h)
        torch._add_relu_(h, bias.index_select(2, awake)[m])
        torch.addmm(head_bias[m], h, head_weight[m].index_select(1, awake).T, out=y[m])
        if not turn:
            silences[m] = np.where(h.sum(0).numpy(), 0, np.minimum(silences[m] + 1, SILENT_CHECKS))
        turns[m] = (turn + 1) % CHECK_EVERY


def _backward(
    grad: Tensor,
    x: Tensor,
    layers: list[Tensor],
    used: Tensor,
    hidden: Tensor,
    grad_x: Tensor | None,
    grad_layers: list[Tensor],  # none for a frozen network
) -> None:
    weight, _, head_weight, _ = layers
    grads = [tensor.zero_().numpy() for tensor in grad_layers]
    for m, mask in enumerate(used.numpy()):
        units = mask.nonzero()[0]
        awake, h, grad_y = torch.from_numpy(units), hidden[m, :, : len(units)], grad[m]
        grad_h = grad_y.mm(head_weight[m].index_select(1, awake))
        _threshold_backward(grad_h, h, 0, grad_input=grad_h)
        if grad_x is not None:
            torch.mm(grad_h, weight[m].index_select(0, awake), out=grad_x[m])
        if grads:
            grads[0][m, units] = grad_h.T.mm(x[m]).numpy()
            grads[1][m, 0, units] = grad_h.sum(0).numpy()
            grads[2][m][:, units] = grad_y.T.mm(h).numpy()
            grads[3][m] = grad_y.numpy().sum(0)


_library.impl("awake_forward", _forward, "CPU")
_library.impl("awake_backward", _backward, "CPU")


class AwakeLayers(torch.autograd.Function):
    """relu(x Wᵀ + b) Vᵀ + c. Shapes are `Mlp.layers`'."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, silence: Tensor, passes: Tensor, *layers: Tensor) -> Tensor:
        (members, rows, _), width = x.shape, silence.shape[1]
        used = torch.empty(members, width, dtype=torch.bool)
        hidden, y = (
            x.new_empty(members, rows, width),
            x.new_empty(members, rows, layers[2].shape[1]),
        )
        torch.ops.perilune.awake_forward(x, layers, silence, passes, used, hidden, y)
        ctx.save_for_backward(x, used, hidden, *layers)
        return y

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, used, hidden, *layers = ctx.saved_tensors
        grad_x = x.new_empty(x.shape) if ctx.needs_input_grad[0] else None
        grads = [torch.empty_like(layer) for layer in layers] if ctx.needs_input_grad[-1] else []
        torch.ops.perilune.awake_backward(grad, x, layers, used, hidden, grad_x, grads)
        return grad_x, None, None, *(grads if grads else (None for _ in layers))
