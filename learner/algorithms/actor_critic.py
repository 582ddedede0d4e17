"""The action-value actor-critic: SARSA for Q, and an actor that follows Q ∇ log π."""

import numpy as np

from perilune_core.arrays import Array, Arrays
from perilune_core.policy import draw
from perilune_core.round_settings import ActorCriticSettings
from perilune_core.spaces import Spaces

from .algorithm import Round
from .policy_gradient import PolicyGradient


class ActorCritic(PolicyGradient):
    capturable = True

    def __init__(self, settings: ActorCriticSettings, spaces: Spaces) -> None:
        super().__init__(settings, spaces, critic_inputs=spaces.actions.size)
        self._actions = spaces.actions

    def estimates(self, steps: Round) -> Arrays:
        rows = steps.rows
        # Where the round has no next action, one drawn from the same policy stands in.
        next_action = np.roll(rows["action"], -1, axis=0)
        drawn = self._drawn(steps.next_features, rows.get("next_mask"), steps.rng)
        next_action[rows["last"]] = drawn[rows["last"]]
        target = rows["reward"] + rows["discount"] * self._q(steps.next_features, next_action)
        advantage = self._q(steps.features, rows["action"])
        if self.settings.baseline:  # another action's value, which does not depend on this one
            other = self._drawn(steps.features, rows.get("mask"), steps.rng)
            advantage = advantage - self._q(steps.features, other)
        taken = self._actions.features(rows["action"])
        return {"target": target, "advantage": advantage, "action_features": taken}

    def _q(self, features: Array, actions: Array) -> Array:
        return self.values(np.concatenate([features, self._actions.features(actions)], axis=1))

    def _drawn(self, features: Array, mask: Array | None, rng: np.random.Generator) -> Array:
        log_std = self.distribution.arrays().get("log_std")
        return draw(self._actions, self.run(self.actor, features), mask, log_std, rng)[0]
