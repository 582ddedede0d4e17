"""Runs a command on the head of a `ray up` cluster, from the user's own machine.

`submit` copies the files and has `ray exec` run `runtimes.jobs` on the head.
"""

import contextlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import typer

from perilune import config, layers, shipping
from perilune.cli.options import changes_of
from perilune.runtimes.jobs import FOLDER, JOBS, MARK, QUERIES, Reply
from perilune_core import user_code
from perilune_core.errors import BadInput, RunFailed
from perilune_core.settings import RunSettings, code_in

_CAUSE = r"^(ssh: |rsync: |[\w.]*(Error|Exception): |.*(Permission denied|not found|No module)).*"


def submit(cluster: Path, arguments: list[str]) -> int:
    """Gives the command's exit status. For `train` and `resume`, 0 means that it has started."""
    if "provider" not in layers.from_file(cluster):
        raise BadInput(f"{cluster} is not a cluster file: give the one that you gave to `ray up`")
    if not arguments or arguments[0] not in JOBS + QUERIES:
        raise BadInput(f"follow {cluster} with one of: {', '.join(JOBS + QUERIES)}")
    arguments, files = prepare(arguments)
    if files:
        _copy(cluster, files)
    remote = shlex.join(["python", "-P", "-m", "perilune.runtimes.jobs", *arguments])
    output = _ray("exec", cluster, f"{remote} </dev/null")
    if not (found := re.search(rf"^{MARK}(.*)", output, re.MULTILINE)):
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
    if name not in JOBS and not (given.get("env") or given.get("sets")):
        return arguments, []
    if given.get("local") or given.get("address"):
        raise BadInput("a submitted run joins its cluster: leave out --local and --address")

    with contextlib.redirect_stdout(sys.stderr):  # an environment may print
        settings = _settings(name, given)
    files = [_relative(path) for path in shipping.needed_files(settings)]
    for pattern in filter(os.path.isabs, settings.env.files):
        raise BadInput(f"env.files: {pattern} will not be on the head: give a relative path")
    if given.get("config"):
        source = Path(given["config"])
        files.append(_relative(source))
        rest = [f"./{files[-1]}" if Path(word) == source else word for word in rest]
    code = config.anchored(settings.model_dump(mode="json"), _on_head)
    for key, names in code_in(settings.model_dump()).items():
        if any(map(user_code.file_of, names)):
            value = json.dumps(layers.flatten(code)[key], ensure_ascii=False)
            rest += ["--set", f"{key}={value}"]
    if (prefill := settings.replay.prefill) and Path(prefill).is_file():
        files.append(_relative(Path(prefill)))
        rest += ["--set", f"replay.prefill={json.dumps(str(files[-1]), ensure_ascii=False)}"]
    return [name, *(["--address", "auto"] if name in JOBS else []), *rest], files


def _settings(command: str, given: dict[str, Any]) -> RunSettings:
    """Also imports the user's code, which is how its packages are found."""
    flags = {key: given.get(key) for key in ("env", "algorithm", "steps", "workers")}
    changes = changes_of(given.get("sets"), **flags)
    if command == "train":
        file = layers.from_file(Path(given["config"])) if given["config"] else {}
        return config.resolve(given["preset"], file, changes)[0]
    # The run's own settings are on the head, so only code that is named again is copied again.
    named = config.anchored(
        layers.from_keys({key: layers.flatten(changes)[key] for key in code_in(changes)})
    )
    files = layers.from_keys({"env.files": layers.flatten(changes).get("env.files")})
    settings = config.validate(layers.merge({"algorithm": {"name": "td3"}}, named, files))
    for reference in settings.user_code():
        try:
            user_code.import_source(reference.rpartition(":")[0])
        except Exception as error:
            raise BadInput(
                f"cannot import {reference!r} here: {type(error).__name__}: {error}\n"
                "To use the copy that is on the head, pass --trust instead."
            ) from error
    return settings


def _on_head(reference: str) -> str:
    file = user_code.file_of(reference)
    return f"{_relative(file)}:{reference.rpartition(':')[2]}" if file else reference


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
