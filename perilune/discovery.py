"""The file by which Prometheus finds a live run, in the format of its `file_sd_configs`."""

import contextlib
import hashlib
import json
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from urllib.parse import urlsplit

from perilune_core.files import write_whole
from perilune_core.machine import state_folder


def targets_folder() -> Path:
    return state_folder() / "targets"


@contextlib.contextmanager
def announced(location: str, url: str, warn: Callable[[str], None]) -> Iterator[None]:
    """Lists the endpoint at `url` for the run at `location`, an absolute path or a URL.

    A run that fails or is killed stays listed, so that it shows as down until it is resumed.
    """
    location, address = location.rstrip("/"), urlsplit(url).netloc
    digest = hashlib.sha256(os.fsencode(location)).hexdigest()[:8]
    # The dashboard puts this label into queries, so it holds nothing that PromQL or a regex reads.
    name = re.sub(r"[^\w-]", "_", location.rpartition("/")[2])[:40]
    group = {"targets": [address], "labels": {"instance": f"{name}-{digest}"}}
    path: Path | None
    try:
        path = targets_folder() / f"{digest}.json"
        write_whole(path, json.dumps([group]).encode() + b"\n")
    except (OSError, RuntimeError) as error:  # the second: a user with no home
        warn(f"Prometheus will not find this run: {error}. Set XDG_STATE_HOME to a folder of yours")
        path = None
    else:
        _forget_others_at(address, path)
    yield
    if path:
        with contextlib.suppress(OSError):
            path.unlink()


def _forget_others_at(address: str, own: Path) -> None:
    """A dead run whose port this one now holds would show as up, with this one's values."""
    for path in own.parent.glob(f"{'[0-9a-f]' * 8}.json"):
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
            if path != own and json.loads(path.read_bytes())[0]["targets"] == [address]:
                path.unlink()
