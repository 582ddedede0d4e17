"""Keeps a run folder to one supervisor: a file lock on disk, a lease in an object store."""

import contextlib
import fcntl
import json
import re
import socket
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from perilune_core.errors import BadInput, RunFailed
from perilune_core.files import names_in, read_whole, remove

RENEW_SECONDS, LEASE_SECONDS = 3.0, 15.0


def _in_use(folder: Path) -> BadInput:
    return BadInput(f"{folder} is in use by a live run: `perilune stop` it first")


class FileLock:
    """The system lets go of it when its process dies."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / ".lock"

    @contextlib.contextmanager
    def held(self, new: bool) -> Iterator[None]:
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            lock = self._path.open("x" if new else "a")
        except OSError as error:
            raise BadInput(
                f"cannot use {self._path.parent} as a run folder: {error.strerror}"
            ) from error
        with lock:
            for _ in range(5):  # `is_held` holds it for a moment
                with contextlib.suppress(BlockingIOError):
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                time.sleep(0.02)
            else:
                raise _in_use(self._path.parent)
            yield

    def is_held(self) -> bool:
        try:
            with self._path.open() as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except FileNotFoundError:
            pass
        return False


class Lease:
    """The file `lease.N.json` with the highest N holds the folder for as long as it is rewritten.

    A newcomer watches it stand still, so the two machines' clocks need not agree. Each side writes
    its own file before it looks at the other's, so they never both believe that they hold it.
    """

    def __init__(self, folder: Path) -> None:
        self._folder, self._number, self._renewed = folder, 0, 0.0

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        number, last = self._newest()
        deadline = time.monotonic() + LEASE_SECONDS
        while last and time.monotonic() < deadline:
            time.sleep(0.5)
            if self._read(number) != last:
                raise _in_use(self._folder)
        self._number = number + 1
        try:
            self._renew("xb")
        except (FileExistsError, RunFailed) as error:
            raise _in_use(self._folder) from error
        if last and self._read(number) != last:
            remove(self._file(self._number))
            raise _in_use(self._folder)
        ended = threading.Event()
        keeper = threading.Thread(target=self._keep, args=[ended], daemon=True)
        keeper.start()
        try:
            yield
        finally:
            ended.set()
            keeper.join()
            with contextlib.suppress(Exception):  # it lapses by itself
                self._file(self._number).write_bytes(b"")  # kept, so that no number comes twice
            self._number = 0

    def holder(self) -> str | None:
        """The machine whose lease looks fresh by this one's clock."""
        lease = json.loads(self._newest()[1] or "{}")
        return lease["node"] if lease and time.time() - lease["renewed"] < LEASE_SECONDS else None

    def confirm(self) -> None:
        """Raises if another supervisor may have taken over while this one was cut off."""
        if self._number and time.time() - self._renewed > LEASE_SECONDS / 2:
            self._renew()

    def _keep(self, ended: threading.Event) -> None:
        while not ended.wait(RENEW_SECONDS):
            with contextlib.suppress(Exception):  # the next write finds it out, in `confirm`
                self._renew()

    def _renew(self, mode: str = "wb") -> None:
        now = time.time()
        with self._file(self._number).open(mode) as file:
            file.write(json.dumps({"node": socket.gethostname(), "renewed": now}).encode())
        if self._newest()[0] != self._number:
            raise RunFailed(f"another supervisor has taken over {self._folder}")
        self._renewed = now

    def _newest(self) -> tuple[int, bytes]:
        matches = (re.fullmatch(r"lease\.(\d+)\.json", name) for name in names_in(self._folder))
        number = max((int(match[1]) for match in matches if match), default=0)
        return number, self._read(number) if number else b""

    def _read(self, number: int) -> bytes:
        return read_whole(self._file(number))

    def _file(self, number: int) -> Path:
        return self._folder / f"lease.{number}.json"
