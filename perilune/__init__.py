"""Perilune: distributed actor-learner training for reinforcement learning."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal

from perilune_core.errors import BadInput, RunFailed

if TYPE_CHECKING:
    from perilune.api import Run, resume, train
    from perilune_core.policy import Policy

__version__ = "0.1.0"
__all__ = ["BadInput", "Run", "RunFailed", "load_policy", "resume", "train"]


def load_policy(
    path: str | os.PathLike[str],
    checkpoint: Literal["best", "last"] | int = "best",
    encoder: str | Callable[..., Any] | None = None,
) -> "Policy":
    """Load the policy of a run folder or of a .safetensors file, without torch or Ray.

    A policy file holds no code. If it was trained with your own encoder, give that again.
    """
    from perilune.run_folder import RunFolder
    from perilune_core import user_code
    from perilune_core.files import locate
    from perilune_core.policy import Policy
    from perilune_core.weights import Snapshot

    if locate(path).is_dir():
        snapshot = RunFolder.existing(path).read_policy(str(checkpoint))
    else:
        snapshot = Snapshot.read(locate(path))
    return Policy(
        snapshot.weights, user_code.lend("encoder", encoder) if callable(encoder) else encoder
    )


def __getattr__(name: str) -> Any:
    """The trainer loads on first use, so that `load_policy` and the commands start quickly."""
    if name not in ("Run", "resume", "train"):
        raise AttributeError(f"module 'perilune' has no attribute {name!r}")
    from perilune import api

    return getattr(api, name)
