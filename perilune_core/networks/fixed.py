"""Convolutions with fixed weights, for workers."""

import contextlib
from collections.abc import Iterator

import torch
from torch import Tensor, nn

from perilune_core import machine
from perilune_core.arrays import Array


@contextlib.contextmanager
def acting() -> Iterator[None]:
    """A worker has one core, but may share a process with the learner."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch.inference_mode():
            yield
    finally:
        torch.set_num_threads(threads)


class RectifiedConvolution:
    """relu(conv(x) + bias + skip), for a weight [k, k, in, out]. On a CPU that is one kernel."""

    fuses = True  # which is slower for a lone position

    def __init__(
        self, weight: Array, bias: Array, stride: int, padding: int, device: str, precision: str
    ) -> None:
        self._form = {"dtype": getattr(torch, precision), "memory_format": torch.channels_last}
        self._weight = (
            torch.tensor(weight, device=device).permute(3, 2, 0, 1).to(**self._form, copy=True)
        )
        self._bias = torch.tensor(bias).to(self._weight)
        self._geometry = [padding] * 2, [stride] * 2, [1, 1], 1
        native = precision == "float32" or machine.has_bfloat16()
        self._fused = self.fuses and device == "cpu" and native
        if self._fused:
            self._weight = torch.ops.mkldnn._reorder_convolution_weight(
                self._weight, *self._geometry
            )

    def __call__(self, x: Tensor, skip: Tensor | None = None) -> Tensor:
        x, fused = x.to(**self._form), torch.ops.mkldnn._convolution_pointwise
        if not self._fused:
            padding, stride, _, _ = self._geometry
            y = nn.functional.conv2d(x, self._weight, self._bias, stride, padding)
            return (y if skip is None else y.add_(skip)).relu_()
        layer = self._weight, self._bias, *self._geometry
        if skip is None:
            return fused.default(x, *layer, "relu", [], "")
        return fused.binary(x, skip, *layer, "add", None, "relu", [], "")
