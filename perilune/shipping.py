"""Takes a user's own code and data to nodes that share no disk with this one."""

import glob
import hashlib
import os
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from perilune_core import user_code
from perilune_core.errors import BadInput
from perilune_core.settings import RunSettings

MAX_BYTES = 100_000_000


def needed_files(settings: RunSettings) -> list[Path]:
    """Each named file, what it can import from its folder, and `env.files`.

    The environment has been made once already, so the packages that it uses are loaded.
    """
    homes = {
        file.parent if (file := user_code.file_of(reference)) else Path.cwd()
        for reference in settings.user_code().values()
    }
    found = [path for home in homes for path in home.glob("*.py")]
    for name, module in list(sys.modules.items()):
        if "." not in name and not name.startswith(("perilune", "_perilune", "replay_server")):
            folders = map(Path, getattr(module, "__dict__", {}).get("__path__", ()))
            found += [path for f in folders if f.parent in homes for path in f.rglob("*")]
    for pattern in settings.env.files:
        matches = [Path(match).absolute() for match in glob.glob(pattern, recursive=True)]
        if not matches:
            raise BadInput(f"env.files: nothing matches {pattern!r} from {Path.cwd()}")
        found += [path for match in matches for path in (match, *match.rglob("*"))]
    files = sorted({Path(os.path.normpath(p)) for p in found if p.is_file() and p.suffix != ".pyc"})
    if (size := sum(path.stat().st_size for path in files)) > MAX_BYTES:
        raise BadInput(
            f"the environment's files take {size / 1e6:,.0f} MB, and {MAX_BYTES / 1e6:.0f} MB is "
            "the most that is shipped: install them on each node instead"
        )
    return files


@dataclass(frozen=True)
class Shipment:
    working_folder: str
    files: dict[str, bytes]

    @classmethod
    def pack(cls, settings: RunSettings) -> "Shipment":
        return cls(os.getcwd(), {str(path): path.read_bytes() for path in needed_files(settings)})

    def unpack(self, within: str) -> None:
        """Every process of a node that gets the same files shares one copy."""
        digest = hashlib.sha256(repr(sorted(self.files.items())).encode()).hexdigest()[:16]
        root = Path(within, f"perilune-{digest}")
        for name, data in self.files.items():
            path = root / name.lstrip("/")
            if not path.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                with tempfile.NamedTemporaryFile(dir=root, delete=False) as partial:
                    partial.write(data)
                os.replace(partial.name, path)
        user_code.relocate(root, self.working_folder)
