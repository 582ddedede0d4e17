"""REINFORCE (Williams 1992), with or without a state-value baseline."""

from perilune_core.arrays import Arrays
from perilune_core.round_settings import ReinforceSettings
from perilune_core.spaces import Spaces

from .algorithm import Round
from .policy_gradient import PolicyGradient


class Reinforce(PolicyGradient):
    capturable = True

    def __init__(self, settings: ReinforceSettings, spaces: Spaces) -> None:
        super().__init__(settings, spaces, critic_inputs=0 if settings.baseline else None)

    def estimates(self, steps: Round) -> Arrays:
        """The episodes are whole, so λ = 1 is the Monte Carlo return."""
        estimates = self.value_estimates(steps, gae_lambda=1.0)
        if self.settings.discount_gradient:
            estimates["advantage"] *= self.settings.gamma ** steps.rows["step"]
        return estimates
