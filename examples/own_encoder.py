"""An encoder that embeds each part of a Dict observation, and adds the embeddings up.

perilune train --env examples/own_environment.py:thermostat --steps 10000 \
    --set algorithm.encoder=examples/own_encoder.py:SumOfParts
"""

import torch
from torch import Tensor, nn


class SumOfParts(nn.Module):
    def __init__(self, example: dict[str, Tensor]) -> None:
        super().__init__()
        self.embeddings = nn.ModuleList(nn.Linear(x[0].numel(), 32) for x in example.values())

    def forward(self, parts: dict[str, Tensor]) -> Tensor:
        pairs = zip(self.embeddings, parts.values(), strict=True)
        return torch.stack([embed(x.reshape(len(x), -1)) for embed, x in pairs]).sum(0).tanh()
