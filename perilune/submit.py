"""Runs a command on the head of a `ray up` cluster, from the user's own machine.

`submit` copies the files and has `ray exec` run this module on the head, which prints one `Reply`.
"""

import contextlib
import dataclasses
import json
import os
import re
import secrets
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import typer

from perilune import layers
from perilune_core.errors import BadInput, RunFailed
from perilune_core.settings import RunSettings

# In the home folder on the head. Ray deletes a job's working_dir, and runs/ would go with it.
FOLDER = "perilune-work"
JOBS, QUERIES = ("train", "resume"), ("status", "scale", "stop", "eval")
JOBS_API = "http://127.0.0.1:8265"
START_SECONDS = 120.0
# `ray exec` mixes both streams with its own logs, and loses the exit status.
_MARK = "perilune-reply:"
_CAUSE = r"^(ssh: |rsync: |[\w.]*(Error|Exception): |.*(Permission denied|not found|No module)).*"


@dataclasses.dataclass
class Reply:
    status: int = 0
    out: str = ""
    err: str = ""
    job: str | None = None
    run: str | None = None


def submit(cluster: Path, arguments: list[str]) -> int:
    """Gives the command's exit status. For `train` and `resume`, 0 means that it has started."""
    if "provider" not in layers.from_file(cluster):
        raise BadInput(f"{cluster} is not a cluster file: give the one that you gave to `ray up`")
    if not arguments or arguments[0] not in JOBS + QUERIES:
        raise BadInput(f"follow {cluster} with one of: {', '.join(JOBS + QUERIES)}")
    arguments, files = prepare(arguments)
    if files:
        _copy(cluster, files)
    remote = shlex.join(["python", "-P", "-m", "perilune.submit", *arguments])
    output = _ray("exec", cluster, f"{remote} </dev/null")
    if not (found := re.search(rf"^{_MARK}(.*)", output, re.MULTILINE)):
        raise RunFailed(f"the head gave no answer:\n{output.strip()}")
    reply = Reply(**json.loads(found[1]))
    print(reply.out, end="")
    print(reply.err, end="", file=sys.stderr)
    if reply.job:
        follow = f"ray job logs --follow {reply.job}"
        print(f"logs     {shlex.join(['ray', 'exec', str(cluster), follow])}")
    if reply.run:
        print(f"status   {shlex.join(['perilune', 'submit', str(cluster), 'status', reply.run])}")
    return reply.status


def prepare(arguments: list[str]) -> tuple[list[str], list[Path]]:
    """The arguments as the head needs them, and the files that they name, relative to here."""
    from perilune.cli import app

    name, *rest = arguments
    commands: Any = typer.main.get_command(app)
    given = commands.commands[name].make_context(f"perilune {name}", list(rest)).params
    if name not in JOBS and not given.get("env"):
        return arguments, []
    if given.get("local") or given.get("address"):
        raise BadInput("a submitted run joins its cluster: leave out --local and --address")

    from perilune import shipping
    from perilune_core import user_code

    with contextlib.redirect_stdout(sys.stderr):  # an environment may print
        settings = _settings(name, given)
    files = [_relative(path) for path in shipping.needed_files(settings)]
    for pattern in filter(os.path.isabs, settings.env.files):
        raise BadInput(f"env.files: {pattern} will not be on the head: give a relative path")
    if given.get("config"):
        source = Path(given["config"])
        files.append(_relative(source))
        rest = [f"./{files[-1]}" if Path(word) == source else word for word in rest]
    for key, reference in settings.user_code().items():
        if file := user_code.file_of(reference):
            moved = f"{_relative(file)}:{reference.rpartition(':')[2]}"
            setting = f"{key}={json.dumps(moved, ensure_ascii=False)}"
            rest += ["--set", setting] if name in JOBS else ["--env", moved]
    return [name, *(["--address", "auto"] if name in JOBS else []), *rest], files


def _settings(command: str, given: dict[str, Any]) -> RunSettings:
    """Also imports the user's code, which is how its packages are found."""
    from perilune import config
    from perilune_core import user_code

    flags = {key: given[key] for key in ("env", "algorithm", "steps", "workers") if given.get(key)}
    changes = layers.merge(layers.from_keys(flags), layers.from_overrides(given.get("sets") or []))
    if command == "train":
        file = layers.from_file(Path(given["config"])) if given["config"] else {}
        return config.resolve(given["preset"], file, changes)[0]
    # The run's own settings are on the head, so only code that is named again is copied again.
    env = config.without_empty_sections({"env": changes.get("env")})
    settings = config.validate(layers.merge(layers.from_preset("fast"), env))
    for reference in settings.user_code().values():
        try:
            user_code.import_source(reference.rpartition(":")[0])
        except Exception as error:
            raise BadInput(
                f"cannot import {reference!r} here: {type(error).__name__}: {error}\n"
                "To use the copy that is on the head, pass --trust instead."
            ) from error
    return settings


def _relative(path: Path) -> Path:
    relative = Path(os.path.relpath(path))
    if relative.parts[0] == "..":
        raise BadInput(
            f"{path} is outside the current folder, which the head mirrors: "
            "submit from a folder that holds it"
        )
    return relative


def _copy(cluster: Path, files: list[Path]) -> None:
    with tempfile.TemporaryDirectory() as staged:
        for file in files:
            Path(staged, file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(file, Path(staged, file))
        _ray("rsync-up", cluster, f"{staged}/", f"{FOLDER}/")


def _ray(command: str, cluster: Path, *arguments: str) -> str:
    ray = shutil.which("ray", path=Path(sys.executable).parent) or shutil.which("ray")
    if not ray:
        raise BadInput("there is no `ray` command: activate the environment that has Perilune")
    done = subprocess.run(
        [ray, command, "--log-style=pretty", "--log-color=false", "--", cluster, *arguments],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    output = re.sub(r"\x1b\[[\d;]*m", "", done.stdout)
    if done.returncode:
        # Ray ends with its whole SSH command, whatever went wrong before that.
        cause = re.search(_CAUSE, output, re.MULTILINE)
        raise BadInput(
            f"cannot use the head of {cluster}: {cause[0] if cause else output.strip()[-200:]}\n"
            f"Check that `ray up {cluster}` has finished, and that SSH reaches the head."
        )
    return output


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
    print(f"\n{_MARK}{json.dumps(dataclasses.asdict(on_head(sys.argv[1:])))}")
