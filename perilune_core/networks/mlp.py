"""A ReLU network, or several of one shape, with all parameters in one flat tensor."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from perilune_core.arrays import Arrays
from perilune_core.convolution import LAYER_NORM_EPSILON
from perilune_core.networks.dense import Dense, is_wide
from perilune_core.networks.dormant import Dormancy, Layer


class Mlp(nn.Module):
    """Maps [B, in] to [members, B, out].

    The engine may set the three switches below. The parameters and the output stay float32.
    """

    wide_dtype: torch.dtype | None = None
    fused = False
    dormancy: Dormancy | None = None
    silence: Tensor

    def __init__(self, sizes: Sequence[int], members: int = 1, layer_norm: bool = False) -> None:
        super().__init__()
        self.members, self.layer_norm = members, layer_norm
        self.shapes: list[tuple[int, int, int]] = []
        initial = []
        for fan_in, fan_out in pairwise(sizes):
            for shape in ((members, fan_out, fan_in), (members, 1, fan_out)):
                self.shapes.append(shape)
                # The distribution of torch.nn.Linear.
                initial.append(torch.empty(math.prod(shape)).uniform_(-1, 1) / math.sqrt(fan_in))
        self.flat = nn.Parameter(torch.cat(initial))
        self.register_buffer("silence", torch.zeros(members, sizes[-2], dtype=torch.int32))

    @property
    def can_skip_dormant(self) -> bool:
        """Under layer norm every unit counts towards the others, silent or not."""
        return not self.layer_norm and is_wide(self.layers(frozen=True)[-2][0])

    def layers(self, frozen: bool = False) -> list[Layer]:
        """Each layer's weight [members, out, in] and bias [members, 1, out], as views."""
        flat = self.flat.detach() if frozen else self.flat
        pieces = flat.split_with_sizes([math.prod(shape) for shape in self.shapes])
        views = [piece.view(shape) for piece, shape in zip(pieces, self.shapes, strict=True)]
        return list(zip(views[::2], views[1::2], strict=True))

    def forward(self, *inputs: Tensor, frozen: bool = False, members: int | None = None) -> Tensor:
        """`frozen` passes gradients to the inputs alone; `members` runs only the first few."""
        layers = self.layers(frozen)
        if members not in (None, self.members):
            layers = [(weight[:members], bias[:members]) for weight, bias in layers]
        wide = [is_wide(weight) for weight, _ in layers]
        if self.dormancy:
            layers[-2:] = self.dormancy.narrowed(*layers[-2:])
        *hidden, (weight, bias) = layers
        x = inputs[0] if len(inputs) == 1 else torch.cat(inputs, dim=-1)
        x = x.unsqueeze(0).expand(len(weight), -1, -1)
        for layer, mixed in zip(hidden, wide, strict=False):
            x = self._hidden(x, *layer, (mixed and self.wide_dtype) or weight.dtype)
        if self.dormancy:
            self.dormancy.observe(x)
        x = x.to(weight.dtype)
        if self.fused:
            return Dense.apply(x, weight, bias, weight.dtype, False)  # type: ignore[no-untyped-call]
        return torch.baddbmm(bias, x, weight.mT)

    def _hidden(self, x: Tensor, weight: Tensor, bias: Tensor, dtype: torch.dtype) -> Tensor:
        if self.fused and not self.layer_norm:
            return Dense.apply(x, weight, bias, dtype, True)  # type: ignore[no-untyped-call]
        x = torch.baddbmm(bias.to(dtype), x.to(dtype), weight.to(dtype).mT)
        if self.layer_norm:
            x = nn.functional.layer_norm(x, x.shape[-1:], eps=LAYER_NORM_EPSILON)
        return x.relu_()

    def arrays(self, stacked: bool = False) -> Arrays:
        """A copy for `policy.Network`: weights as [in, out], under [members] if `stacked`."""
        arrays: Arrays = {"layer_norm": np.array(self.layer_norm)}
        rest = self.flat.detach().cpu().numpy()
        for index, shape in enumerate(self.shapes):
            array, rest = rest[: math.prod(shape)].reshape(shape), rest[math.prod(shape) :]
            name, array = ("bias", array) if index % 2 else ("weight", array.mT)
            arrays[f"{index // 2}.{name}"] = (array if stacked else array[0]).copy(order="C")
        return arrays
