"""The board network in torch: one that learns, and one with fixed weights for search."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from perilune_core.arrays import Array, Arrays
from perilune_core.board_network import Activation, block_count, forward
from perilune_core.errors import RunFailed
from perilune_core.networks.fixed import RectifiedConvolution, acting

# A head keeps at least this many planes and values. The paper's one or two planes often die.
_HEAD_PLANES, _HEAD_VALUES = 4, 64


def _flat(x: Tensor) -> Tensor:
    return x.movedim(1, -1).flatten(1)


def _activated(x: Tensor, then: Activation) -> Tensor:
    return getattr(x, then)() if then else x


class Residual(nn.Module):
    wide_dtype: torch.dtype | None = None  # of the convolutions, which the engine may set

    def __init__(self, shape: tuple[int, ...], moves: int, blocks: int, channels: int) -> None:
        super().__init__()
        planes, cells = shape[0], shape[1] * shape[2]
        head, hidden = max(_HEAD_PLANES, -(-_HEAD_VALUES // cells)), max(64, channels)
        sizes = {"stem": (planes, channels, 3)}
        sizes |= {
            f"block{i}{half}": (channels, channels, 3) for i in range(blocks) for half in "ab"
        }
        sizes |= {"policy": (channels, head, 1), "value": (channels, head, 1)}
        self.blocks = blocks
        self.convs: Any = nn.ModuleDict(
            {
                name: nn.Conv2d(*size, padding=size[2] // 2, bias=False)
                for name, size in sizes.items()
            }
        )
        self.norms: Any = nn.ModuleDict({name: nn.BatchNorm2d(sizes[name][1]) for name in sizes})
        self.denses: Any = nn.ModuleDict(
            {
                "moves": nn.Linear(head * cells, moves),
                "hidden": nn.Linear(head * cells, hidden),
                "outcome": nn.Linear(hidden, 1),
            }
        )

    def forward(self, planes: Tensor) -> tuple[Tensor, Tensor]:
        x = planes.contiguous(memory_format=torch.channels_last)
        logits, values = forward(self, x, self.blocks)
        return logits, values.squeeze(1)

    def conv(self, name: str, x: Tensor, skip: Tensor | None = None) -> Tensor:
        with torch.autocast(x.device.type, self.wide_dtype, enabled=bool(self.wide_dtype)):
            y = self.norms[name](self.convs[name](x))
        return (y if skip is None else y.add_(skip)).relu_()

    def dense(self, name: str, x: Tensor, then: Activation = None) -> Tensor:
        return _activated(self.denses[name](_flat(x).to(self.denses[name].weight)), then)

    @torch.no_grad()
    def arrays(self) -> Arrays:
        tensors = {}
        for name, norm in self.norms.items():
            gain = norm.weight * (norm.running_var + norm.eps).rsqrt()
            tensors[f"{name}.weight"] = self.convs[name].weight.permute(2, 3, 1, 0) * gain
            tensors[f"{name}.bias"] = norm.bias - gain * norm.running_mean
        for name, layer in self.denses.items():
            tensors |= {f"{name}.weight": layer.weight.T, f"{name}.bias": layer.bias}
        return {name: tensor.detach().cpu().numpy().copy("C") for name, tensor in tensors.items()}


class FixedResidual:
    """What `board_network.BoardNetwork` computes, on any of torch's devices.

    `precision` is that of the convolutions.
    """

    def __init__(self, arrays: Arrays, device: str, precision: str = "float32") -> None:
        if device == "cuda" and not torch.cuda.is_available():
            raise RunFailed("a worker finds no GPU: set algorithm.worker_gpu=0")
        self._blocks, self._device = block_count(arrays), device
        self._convs, self._denses = {}, {}
        for name in {name.partition(".")[0] for name in arrays}:
            weight, bias = arrays[f"{name}.weight"], arrays[f"{name}.bias"]
            if weight.ndim == 4:
                padding = len(weight) // 2
                self._convs[name] = RectifiedConvolution(
                    weight, bias, 1, padding, device, precision
                )
            else:
                self._denses[name] = [torch.tensor(each, device=device) for each in (weight, bias)]

    def __call__(self, planes: Array) -> tuple[Array, Array]:
        with acting():
            logits, values = forward(self, torch.from_numpy(planes).to(self._device), self._blocks)
        return np.asarray(logits.cpu()), np.asarray(values.cpu())[:, 0]

    def conv(self, name: str, x: Tensor, skip: Tensor | None = None) -> Tensor:
        return self._convs[name](x, skip)

    def dense(self, name: str, x: Tensor, then: Activation = None) -> Tensor:
        weight, bias = self._denses[name]
        return _activated(torch.addmm(bias, _flat(x).float(), weight), then)
