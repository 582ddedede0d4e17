"""The head's side of `perilune submit`: runs a command or starts a job, and prints a `Reply`."""

import dataclasses
import json
import os
import re
import secrets
import shlex
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

# In the home folder on the head. Ray deletes a job's working_dir, and runs/ would go with it.
FOLDER = "perilune-work"
JOBS, QUERIES = ("train", "resume"), ("status", "scale", "stop", "eval")
JOBS_API = "http://127.0.0.1:8265"
START_SECONDS = 120.0
# `ray exec` mixes both streams with its own logs, and loses the exit status.
MARK = "perilune-reply:"


@dataclasses.dataclass
class Reply:
    status: int = 0
    out: str = ""
    err: str = ""
    job: str | None = None
    run: str | None = None


def on_head(arguments: list[str]) -> Reply:
    folder = Path.home() / FOLDER
    folder.mkdir(exist_ok=True)
    os.chdir(folder)
    command = [str(Path(sys.executable).with_name("perilune")), *arguments]
    if arguments[0] in JOBS:
        return _start_job(f"cd {shlex.quote(str(folder))} && exec {shlex.join(command)}")
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    return Reply(done.returncode, done.stdout, done.stderr)


def _start_job(entrypoint: str) -> Reply:
    """Returns once the run has taken a step, has found no room, or has ended."""
    from ray.job_submission import JobSubmissionClient

    from perilune import control
    from perilune.run_folder import RunFolder

    job = f"perilune-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"
    try:
        client: Any = JobSubmissionClient(JOBS_API)
        client.submit_job(entrypoint=entrypoint, submission_id=job)
    except (OSError, RuntimeError) as error:
        return Reply(2, err=f"error: Ray on the head takes no job: {error}\nRun `ray up` again.\n")
    deadline, first_steps = time.monotonic() + START_SECONDS, None
    while True:
        time.sleep(0.5)
        info = client.get_job_info(job)
        log = client.get_job_logs(job).rpartition(f"{entrypoint}\n")[2]  # Ray's own lines go first
        if info.status == "SUCCEEDED":
            return Reply(out=log)
        if info.status.is_terminal():
            return Reply(max(1, info.driver_exit_code or 1), err=log or f"error: {info.message}\n")
        named = re.search(r"^run {6}(.+)$", log, re.MULTILINE)
        run = named[1] if named else None
        state = control.status(RunFolder(run)) if run else {}
        stepped = False
        if state.get("status") == "running":
            first_steps = state["env_steps"] if first_steps is None else first_steps
            stepped = state["env_steps"] > first_steps
        if stepped or state.get("unplaced") or time.monotonic() > deadline:
            note = "started" if stepped else "waits to start"
            return Reply(out=f"{log}job      {job} {note}, in {os.getcwd()}\n", job=job, run=run)


if __name__ == "__main__":
    print(f"\n{MARK}{json.dumps(dataclasses.asdict(on_head(sys.argv[1:])))}")
