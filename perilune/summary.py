"""summary.json."""

import importlib.metadata
import platform
from functools import cache

from perilune import __version__
from perilune.ledger import Ledger
from perilune.run_folder import RunFolder
from perilune_core import machine
from perilune_core.files import as_json
from perilune_core.weights import FORMAT_VERSION


def write_summary(folder: RunFolder, ledger: Ledger, **extra: str) -> None:
    hardware = {
        "processor": machine.processor(),
        "cores": machine.cores(),
        "memory_bytes": machine.memory_bytes(),
    }
    facts = {
        "starts": ledger.starts,
        "versions": _versions(),
        "hardware": hardware | ledger.hardware,
    }
    summary = {"format_version": FORMAT_VERSION, **ledger.summary(), **extra, **facts}
    folder.write(folder.summary, as_json(summary))


@cache
def _versions() -> dict[str, str]:
    libraries = ("torch", "ray", "gymnasium", "numpy", "grpcio")
    versions = {name: importlib.metadata.version(name) for name in libraries}
    return {"perilune": __version__, "python": platform.python_version(), **versions}
