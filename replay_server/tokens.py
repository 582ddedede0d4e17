"""The two secrets of a replay server, and the file that keeps them."""

import json
import os
import secrets
from dataclasses import asdict, dataclass, field
from pathlib import Path

from perilune_core.errors import BadInput
from perilune_core.machine import state_folder


@dataclass(frozen=True)
class Tokens:
    run: str = field(default_factory=secrets.token_urlsafe, repr=False)
    writer: str = field(default_factory=secrets.token_urlsafe, repr=False)

    def write(self, path: Path) -> None:
        """The file is new and private from its first byte."""
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
            json.dump(asdict(self), file, indent=2)

    @classmethod
    def read(cls, path: Path) -> "Tokens":
        try:
            stored = json.loads(path.read_bytes())
            tokens = cls(stored["run"], stored["writer"])
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise BadInput(f"cannot read the tokens in {path}: {error}") from error
        if tokens.run == tokens.writer or min(len(tokens.run), len(tokens.writer)) < 16:
            raise BadInput(f"{path} must hold two different tokens of 16 characters or more")
        return tokens


def default_token_file(port: int | str) -> Path:
    """Where a server that runs alone keeps its tokens, and where `train` looks for them."""
    return state_folder() / f"replay-{port}.json"
