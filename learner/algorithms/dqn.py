"""DQN (Mnih et al. 2015), double (van Hasselt et al. 2016) and dueling (Wang et al. 2016)."""

import torch
from torch import Tensor, nn

from perilune_core.algorithm_settings import DqnSettings
from perilune_core.arrays import Arrays, under
from perilune_core.networks.mlp import Mlp
from perilune_core.spaces import Spaces

from .algorithm import Algorithm, Transitions
from .optimizer import Adam, follow, target_of


class Dqn(Algorithm):
    head = "greedy"
    capturable = overlappable = True
    combine: Tensor

    def __init__(self, settings: DqnSettings, spaces: Spaces) -> None:
        super().__init__()
        self.settings, actions = settings, spaces.actions.size
        # Q = outputs @ combine. Dueling's Q = V + A - mean(A) is linear in the outputs (V, A).
        combine = torch.eye(actions)
        if settings.dueling:
            combine = torch.cat([torch.ones(1, actions), combine - 1 / actions])
        self.register_buffer("combine", combine, persistent=False)
        sizes = [spaces.observation_size, *settings.hidden, len(combine)]
        self.network = Mlp(sizes, layer_norm=settings.layer_norm)
        self.target_network = target_of(self.network)
        self.optimizer = Adam(self.network.flat, max_norm=settings.max_gradient_norm)
        self.updates: Tensor
        self.register_buffer("updates", torch.zeros((), dtype=torch.int64))

    def update(self, batch: Transitions, phase: int) -> dict[str, Tensor]:
        with torch.no_grad():
            next_values = self.values(self.target_network, batch.next_observation)  # [B, actions]
            chooser = next_values
            if self.settings.double:
                chooser = self.values(self.network, batch.next_observation)
            if batch.next_mask is not None:
                chooser = chooser.where(batch.next_mask, -torch.inf)
            next_value = next_values.gather(1, chooser.argmax(1, keepdim=True)).squeeze(1)
            target = batch.reward + batch.discount * next_value
        taken = batch.action.long().unsqueeze(1)
        value = self.values(self.network, batch.observation).gather(1, taken).squeeze(1)
        loss = (batch.weight * nn.functional.huber_loss(value, target, reduction="none")).mean()
        self.optimizer.minimize(loss, through=batch.observation)

        self.updates += 1
        due = self.updates >= self.settings.target_every  # which overlapping updates cannot skip
        self.updates *= ~due
        follow(self.target_network, self.network, due.to(loss.dtype))
        return {"critic": loss, "error": (value.detach() - target).unsqueeze(0)}

    def values(self, network: Mlp, observation: Tensor) -> Tensor:
        return network(observation).squeeze(0) @ self.combine

    def actor_arrays(self) -> Arrays:
        arrays, last = self.network.arrays(), len(self.settings.hidden)
        for name in (f"{last}.weight", f"{last}.bias"):
            arrays[name] = arrays[name] @ self.combine.cpu().numpy()
        return under("actor", arrays)
