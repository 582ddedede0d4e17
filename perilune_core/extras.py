"""Libraries that only some commands need."""

import importlib
from typing import Any

from perilune_core.errors import BadInput


def require(extra: str, module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise BadInput(
            f"this needs Perilune's `{extra}` extra ({error}): "
            f"run `pip install '.[{extra}]'` in its checkout"
        ) from error
