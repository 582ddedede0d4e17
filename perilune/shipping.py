"""Takes a user's own code and data to nodes that share no disk with this one."""

import glob
import hashlib
import os
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import cloudpickle

from perilune_core import user_code
from perilune_core.errors import BadInput
from perilune_core.settings import RunSettings

MAX_BYTES = 100_000_000
_OURS = [
    Path(__file__).parents[1] / name
    for name in ("perilune", "perilune_core", "learner", "actors", "replay_server")
]


def _homes(settings: RunSettings) -> set[Path]:
    """The folders from which the user's code is imported."""
    homes = set()
    for reference in settings.user_code():
        file = user_code.file_of(reference)
        homes.add(file.parent if file else Path.cwd())
        if reference.startswith(user_code.LENT):
            homes.add(Path(sys.path[0]).resolve())  # that of the user's script
    return homes


def lent_objects(settings: RunSettings) -> dict[str, bytes]:
    """What was given from Python, for `user_code.lend` in another process."""
    pickled = {}
    for reference in settings.user_code():
        source, _, name = reference.rpartition(":")
        if source == user_code.LENT:
            try:
                pickled[name] = cloudpickle.dumps(user_code.load(reference))
            except Exception as error:
                raise BadInput(
                    f"{name} cannot be sent to the workers: {error}. "
                    "Have it make what it needs when it is called."
                ) from error
    return pickled


def needed_files(settings: RunSettings) -> list[Path]:
    """Each named file, what it can import from its folder, and `env.files`.

    The environment has been made once already, so the packages that it uses are loaded.
    """
    homes = _homes(settings)
    found = [path for home in homes for path in home.glob("*.py")]
    for name, module in list(sys.modules.items()):
        if "." not in name:
            folders = map(Path, getattr(module, "__dict__", {}).get("__path__", ()))
            found += [
                path
                for f in folders
                if f.parent in homes and f not in _OURS
                for path in f.rglob("*")
            ]
    packages = [path.parent for home in homes for path in home.glob("*/__init__.py")]
    found += [
        path for f in packages if f not in _OURS for path in f.rglob("*.py")
    ]  # imported later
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
    import_paths: list[str]
    lent: dict[str, bytes]
    files: dict[str, bytes]

    @classmethod
    def pack(cls, settings: RunSettings, with_files: bool) -> "Shipment":
        paths = needed_files(settings) if with_files else []
        files = {str(path): path.read_bytes() for path in paths}
        return cls(os.getcwd(), list(map(os.path.abspath, sys.path)), lent_objects(settings), files)

    def unpack(self, within: str | None) -> None:
        """`within` is None on the machine that packed it. Processes of another share one copy."""
        for name, pickled in self.lent.items():
            user_code.lend(name, pickled)
        sums = [(name, hashlib.sha256(data).digest()) for name, data in self.files.items()]
        digest = hashlib.sha256(repr(sums).encode()).hexdigest()[:16]
        root = Path(within, f"perilune-{digest}") if within else Path("/")
        for name, data in self.files.items() if within else ():
            path = root / name.lstrip("/")
            if not path.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                with tempfile.NamedTemporaryFile(dir=root, delete=False) as partial:
                    partial.write(data)
                os.replace(partial.name, path)
        user_code.relocate(root, self.working_folder, self.import_paths)
