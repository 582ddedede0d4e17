"""Ends an embedded Ray's processes and removes its folder, however the supervisor ends.

It runs beside the supervisor, and acts when its standard input closes.
"""

import contextlib
import os
import select
import shutil
import sys
import time
from collections.abc import Iterable

import psutil

# Looking costs a little, so it is done often only while Ray is starting.
FIRST_LOOK_SECONDS, LAST_LOOK_SECONDS = 0.5, 5.0


def families(processes: Iterable[psutil.Process]) -> set[psutil.Process]:
    """Those that still run, with all that they have started."""
    found: set[psutil.Process] = set()
    for process in processes:
        with contextlib.suppress(psutil.Error):
            if process not in found and process.is_running():
                found.update([process, *process.children(recursive=True)])
    return found


def kill(processes: Iterable[psutil.Process]) -> None:
    victims = families(processes)
    for process in victims:
        with contextlib.suppress(psutil.Error):
            process.kill()
    while victims:
        for process in list(victims):
            with contextlib.suppress(psutil.Error):
                if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                    continue
            victims.remove(process)
        time.sleep(0.01)


def daemons(supervisor: psutil.Process, folder: str) -> list[psutil.Process]:
    """Ray's daemons are the children that were given its folder."""
    found = []
    with contextlib.suppress(psutil.Error):
        for child in supervisor.children():
            with contextlib.suppress(psutil.Error):
                found += [child] if f"{folder}/" in " ".join(child.cmdline()) else []
    return found


def main(supervisor: psutil.Process, folder: str) -> None:
    known: set[psutil.Process] = set()
    ending, pause = False, FIRST_LOOK_SECONDS
    while not ending:
        ending = bool(select.select([sys.stdin], [], [], pause)[0])
        pause = min(1.2 * pause, LAST_LOOK_SECONDS)
        # Remembered, since a killed supervisor's descendants can no longer be traced to it.
        known = families([*daemons(supervisor, folder), *known])
    kill(known)
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    main(psutil.Process(os.getppid()), sys.argv[1])
