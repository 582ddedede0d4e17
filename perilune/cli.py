"""The command line. Each command imports what it needs, so that the others answer at once."""

import contextlib
import json
import signal
import sys
import time
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

from perilune import __version__
from perilune.run_folder import RunFolder
from perilune_core.errors import BadInput, RunFailed

BEGAN = time.monotonic()

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

Run = Annotated[str, Argument(metavar="RUN", help="The run's folder.")]
Env = Annotated[str | None, Option(help="A Gymnasium id, module:Id or path/to/file.py:name.")]
Steps = Annotated[str | None, Option(metavar="N", help="The run's total of environment steps.")]
Workers = Annotated[str | None, Option(metavar="N|auto", help="Worker processes.")]
Address = Annotated[
    str | None,
    Option(metavar="auto|HOST:PORT", help="Join this Ray cluster, from one of its nodes."),
]
Device = Annotated[str | None, Option(metavar="auto|cpu|cuda", help="Where the learner runs.")]
MetricsPort = Annotated[int | None, Option(help="The port of /metrics. Default: any free one.")]
Local = Annotated[bool, Option("--local", help="One process, no Ray, the same result every time.")]
Sets = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Any setting.")]
Trust = Annotated[bool, Option("--trust", help="Use the code and hosts that the run names.")]
Json = Annotated[bool, Option("--json", help="Print only JSON.")]


def _print_version(asked: bool) -> None:
    if asked:
        print(__version__)
        raise typer.Exit


@app.callback()
def perilune(
    version: Annotated[
        bool, Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Distributed actor-learner training for reinforcement learning."""


@app.command()
def train(
    config: Annotated[
        Path | None, Argument(metavar="[CONFIG.yaml]", help="A settings file.")
    ] = None,
    preset: Annotated[str | None, Option(help="See `perilune presets`.")] = None,
    env: Env = None,
    algorithm: Annotated[
        str | None,
        Option(help="A name from `perilune presets`, such as ppo, or file.py:name."),
    ] = None,
    steps: Steps = None,
    workers: Workers = None,
    seed: Annotated[int | None, Option(help="Seeds networks, environments and noise.")] = None,
    device: Device = None,
    out: Annotated[
        str | None, Option(metavar="RUN", help="A new folder or fsspec URL. Default: in runs/.")
    ] = None,
    stop_at_return: Annotated[
        float | None, Option(help="End when an evaluation reaches this.")
    ] = None,
    metrics_port: MetricsPort = None,
    address: Address = None,
    local: Local = False,
    sets: Sets = None,
) -> None:
    """Train a policy. With no arguments: the fast preset on the continuous lander."""
    from perilune import launch, layers
    from perilune.config import resolve

    flags = {"algorithm": algorithm, "seed": seed, "stop_at_return": stop_at_return}
    changes = _changes(sets, env, steps, workers, device, metrics_port, **flags)
    settings, spaces = resolve(preset, layers.from_file(config) if config else {}, changes)
    folder = RunFolder(out or launch.default_folder(settings))
    launch.train(settings, spaces, folder, launch.Session(local, address, BEGAN))


@app.command()
def resume(
    run: Run,
    steps: Steps = None,
    workers: Workers = None,
    device: Device = None,
    env: Env = None,
    trust: Trust = False,
    metrics_port: MetricsPort = None,
    address: Address = None,
    local: Local = False,
    sets: Sets = None,
) -> None:
    """Go on with a run from its newest checkpoint."""
    from perilune.launch import Session
    from perilune.resuming import resume

    changes = _changes(sets, env, steps, workers, device, metrics_port)
    resume(RunFolder.existing(run), changes, trust, Session(local, address, BEGAN))


@app.command("eval")
def evaluate(
    run: Run,
    checkpoint: Annotated[Literal["best", "last"], Option(help="Which policy.")] = "best",
    episodes: Annotated[int, Option(min=1, max=100_000, help="Held-out episodes.")] = 50,
    env: Env = None,
    trust: Trust = False,
    sets: Sets = None,
    as_json: Json = False,
) -> None:
    """Score a run's policy, and its critic's bias, on held-out episodes."""
    from perilune.progress import describe
    from perilune.scoring import score

    with contextlib.redirect_stdout(sys.stderr):  # an environment may print
        line = score(RunFolder.existing(run), checkpoint, episodes, _changes(sets, env), trust)
    heading = f"{checkpoint} policy, from step {line['env_steps']:,}, on {episodes} episodes"
    print(json.dumps(line) if as_json else f"{heading}\n{describe(line)}")


@app.command()
def check(
    env: Annotated[str, Argument(metavar="ENV", help="As for --env, or a settings file.")],
    address: Address = None,
    local: Local = False,
    sets: Sets = None,
) -> None:
    """Try an environment on a real worker, and suggest how to train on it."""
    from perilune import layers
    from perilune.check import check
    from perilune.config import resolve
    from perilune.launch import Session

    is_file = env.lower().endswith((".yaml", ".yml", ".json"))
    given = layers.from_file(Path(env)) if is_file else layers.from_keys({"env": env})
    check(*resolve(None, given, _changes(sets, None)), Session(local, address), print)


@app.command()
def status(run: Run, as_json: Json = False) -> None:
    """Show how a run stands."""
    from perilune import control

    state = control.status(RunFolder.existing(run))
    print(json.dumps(state) if as_json else control.describe(state, run))


@app.command()
def scale(run: Run, workers: Annotated[str, Argument(metavar="N|auto")]) -> None:
    """Change the number of a live run's workers, and wait until it has them."""
    from perilune import control

    if workers != "auto" and not (workers.isdecimal() and 0 < int(workers) < 2**32):
        raise BadInput(f"give a number of workers from 1 up, or `auto`, not {workers!r}")
    state = control.scale(RunFolder.existing(run), None if workers == "auto" else int(workers))
    print(f"workers  {state['workers']} of {workers}")
    if state.get("unplaced"):
        print(f"{state['unplaced']}. Its autoscaler has been told.")


@app.command(context_settings={"allow_extra_args": True, "allow_interspersed_args": False})
def submit(
    cluster: Annotated[Path, Argument(metavar="CLUSTER.yaml", help="The file given to `ray up`.")],
    context: typer.Context,
) -> None:
    """Run a command, such as `train ...`, on a cluster's head, from this machine."""
    from perilune.submit import submit

    raise typer.Exit(submit(cluster, context.args))


@app.command()
def stop(run: Run) -> None:
    """Have a live run save and end, and wait until it has."""
    from perilune import control

    folder = RunFolder.existing(run)
    if not control.stop(folder):
        print(f"{run} is not running")
    print(control.describe(control.status(folder), run))


@app.command()
def presets(
    name: Annotated[str | None, Argument(help="Print this one's settings.")] = None,
) -> None:
    """List the presets, or print one as a settings file."""
    from perilune import layers

    if name is None:
        for preset, description in layers.preset_descriptions().items():
            print(f"{preset:16}{description}")
    else:
        from perilune.config import to_yaml, validate

        print(to_yaml(validate(layers.from_preset(name))), end="")


@app.command()
def replay_server(
    host: Annotated[str, Option(help="Where to listen.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any free one.")] = 50051,
    capacity: Annotated[int, Option(min=1, help="The most rows a run may keep here.")] = 1_000_000,
    token_file: Annotated[Path | None, Option(help="Read, or made if it is missing.")] = None,
    tls_certificate: Annotated[str | None, Option(help="A PEM file.")] = None,
    tls_key: Annotated[str | None, Option(help="Its key.")] = None,
) -> None:
    """Run a replay server alone, for one run at a time."""
    from perilune.standalone import serve

    ending = {signal.SIGINT, signal.SIGTERM}
    signal.pthread_sigmask(signal.SIG_BLOCK, ending)
    with serve(host, port, capacity, token_file, tls_certificate, tls_key) as banner:
        print(banner, flush=True)
        signal.sigwait(ending)


def _changes(
    sets: list[str] | None,
    env: str | None,
    steps: str | None = None,
    workers: str | None = None,
    device: str | None = None,
    metrics_port: int | None = None,
    **others: Any,
) -> dict[str, Any]:
    from perilune import layers

    flags = {"env": env, "steps": steps, "workers": workers, **others}
    flags |= {"learner.device": device, "metrics.port": metrics_port}
    given = layers.from_keys({key: value for key, value in flags.items() if value is not None})
    return layers.merge(given, layers.from_overrides(sets or []))


def main() -> None:
    try:
        app(prog_name="perilune")
    except (BadInput, RunFailed) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, BadInput) else 1)
