"""Leaves out the units of a wide network's last hidden layer that have stopped firing.

In a 400 x 300 network on the lander, over half of that layer soon outputs zero for every input.
Every few updates is a check, whose passes run all units. One that was silent on several of those in
a row is dormant: it is taken to be zero, forwards and backwards, until a check sees it fire. The
result is exact but for the rare row on which a dormant unit would have fired between two checks.
"""

import numpy as np
import torch
from torch import Tensor

CHECK_EVERY = 11  # a prime, so that checks fall on each phase of an algorithm
SILENT_PASSES = 8
# Each width needs kernels and a tape of its own, so there are few.
_WIDTH_STEP = 32

Layer = tuple[Tensor, Tensor]


class Dormancy:
    """`silence` [members, units] counts the passes in checks since each unit last fired."""

    def __init__(self, silence: Tensor) -> None:
        self.silence = silence
        self.width: int | None = None  # how many units of each member run; None in a check
        self._awake = torch.zeros(silence.numel(), dtype=torch.int64)  # which tapes read

    def observe(self, hidden: Tensor) -> None:
        """`hidden` is the layer's output, [members, B, units]."""
        if self.width is None:
            self.silence[: len(hidden)].add_(1).mul_(hidden.detach().amax(1) == 0)

    def follow(self, other: "Dormancy") -> None:
        """A unit that has woken in a network is about to in its target."""
        if self.width is None:
            self.silence.clamp_(max=other.silence)

    def choose(self) -> None:
        """Ends a check. Spare places go to the dormant units that fired last."""
        silence = self.silence.numpy()
        members, units = silence.shape
        needed = max(1, int((silence < SILENT_PASSES).sum(1).max()))
        self.width = min(units, -(-needed // _WIDTH_STEP) * _WIDTH_STEP)
        awake = np.sort(silence.argsort(kind="stable")[:, : self.width])
        awake += units * np.arange(members)[:, None]
        self._awake.numpy()[: awake.size] = awake.ravel()

    def narrowed(self, hidden: Layer, head: Layer) -> tuple[Layer, Layer]:
        """The last two of `Mlp.layers`, with only the units that are to run."""
        (weight, bias), (head_weight, head_bias) = hidden, head
        members, outputs, units = head_weight.shape
        if self.width is None or self.width == units:
            return hidden, head
        awake = self._awake[: members * self.width]
        weight = weight.flatten(0, 1).index_select(0, awake).view(members, self.width, -1)
        bias = bias.flatten().index_select(0, awake).view(members, 1, -1)
        head_weight = head_weight.transpose(0, 1).flatten(1).index_select(1, awake)
        return (weight, bias), (head_weight.view(outputs, members, -1).transpose(0, 1), head_bias)
