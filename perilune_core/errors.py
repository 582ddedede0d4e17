"""The two ways a command ends badly."""


class BadInput(ValueError):
    """The request cannot work. The message names the cause and the fix; the exit status is 2."""


class RunFailed(RuntimeError):
    """Training cannot go on, and restarting a process would not help. The exit status is 1."""
