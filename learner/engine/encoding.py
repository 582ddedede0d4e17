"""Puts an encoder before any algorithm, which then sees its features as the observation."""

import torch
from torch import Tensor, nn

from perilune_core.arrays import Array
from perilune_core.errors import RunFailed
from perilune_core.networks.encoders import Encoder

from ..algorithms.algorithm import Algorithm
from ..algorithms.optimizer import Adam


class Encoding(nn.Module):
    """One encoder serves actor, critics and targets, and learns from the critic (DrQ-v2)."""

    def __init__(self, encoder: Encoder, rate_scale: float) -> None:
        super().__init__()
        self.encoder = encoder
        self._trained = [each for each in encoder.parameters() if each.requires_grad]
        self.optimizer = Adam(self._trained, rate_scale)

    def update(
        self, algorithm: Algorithm, fields: dict[str, Tensor], phase: int
    ) -> dict[str, Tensor]:
        plain = {name: field for name, field in fields.items() if "image." not in name}
        if "next_observation" in fields:
            with torch.no_grad():
                plain["next_observation"] = self._encoded(fields, "next_")
        encoded = self._encoded(fields, "")
        features = encoded.detach().requires_grad_(encoded.requires_grad)
        batch = algorithm.Batch(**plain | {"observation": features})
        results = algorithm.update(batch, phase)
        if encoded.requires_grad:
            if features.grad is None:
                raise RunFailed(
                    "this algorithm gives the encoder nothing to learn from: "
                    "minimise its critic's loss with through=batch.observation"
                )
            gradients = torch.autograd.grad(
                encoded, self._trained, features.grad, materialize_grads=True
            )
            self.optimizer.step(list(gradients))
        return results

    @torch.no_grad()
    def features(self, flat: Array, images: list[Array], device: torch.device) -> Array:
        tensors = [torch.tensor(each, device=device) for each in (flat, *images)]
        return self.encoder(tensors[0], tensors[1:]).cpu().numpy()

    def _encoded(self, fields: dict[str, Tensor], side: str) -> Tensor:
        images = [field for name, field in fields.items() if name.startswith(f"{side}image.")]
        return self.encoder(fields[f"{side}observation"], images)
