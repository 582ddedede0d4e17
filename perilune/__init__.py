"""Perilune: distributed actor-learner training for reinforcement learning."""

import os
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from perilune_core.policy import Policy

__version__ = "0.1.0"
__all__ = ["load_policy"]


def load_policy(
    path: str | os.PathLike[str], checkpoint: Literal["best", "last"] = "best"
) -> "Policy":
    """Load the policy of a run folder or of a .safetensors file, without torch or Ray."""
    from perilune.run_folder import RunFolder, locate
    from perilune_core.policy import Policy
    from perilune_core.weights import Snapshot

    if locate(path).is_dir():
        return Policy(RunFolder.existing(path).read_policy(checkpoint).weights)
    return Policy(Snapshot.read(locate(path)).weights)
