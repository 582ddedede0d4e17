"""The two ways a command ends badly."""

import difflib
from collections.abc import Iterable


class BadInput(ValueError):
    """The request cannot work. The message names the cause and the fix; the exit status is 2."""


class RunFailed(RuntimeError):
    """Training cannot go on, and restarting a process would not help. The exit status is 1."""


def did_you_mean(word: str, known: Iterable[str]) -> str:
    choices = sorted(known)
    nearest = difflib.get_close_matches(word, choices, n=1)
    return f"Did you mean {nearest[0]}?" if nearest else f"Choose from: {', '.join(choices)}."
