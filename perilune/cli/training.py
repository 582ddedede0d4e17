"""The commands that start, watch and change runs."""

import json
import signal
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from perilune.cli.options import (
    BEGAN,
    Address,
    AlgorithmName,
    Config,
    Device,
    Env,
    Json,
    Local,
    MetricsPort,
    Preset,
    Run,
    Sets,
    Steps,
    StopAtReturn,
    Trust,
    Workers,
    changes_of,
)
from perilune.cli.status_text import describe
from perilune.run_folder import RunFolder
from perilune_core.errors import BadInput

app = typer.Typer()


@app.command()
def train(
    config: Config = None,
    preset: Preset = None,
    env: Env = None,
    algorithm: AlgorithmName = None,
    steps: Steps = None,
    workers: Workers = None,
    seed: Annotated[int | None, Option(help="Seeds networks, environments and noise.")] = None,
    device: Device = None,
    out: Annotated[
        str | None, Option(metavar="RUN", help="A new folder or fsspec URL. Default: in runs/.")
    ] = None,
    stop_at_return: StopAtReturn = None,
    metrics_port: MetricsPort = None,
    address: Address = None,
    local: Local = False,
    sets: Sets = None,
) -> None:
    """Train a policy. With no arguments: the fast preset on the continuous lander."""
    from perilune import launch, layers
    from perilune.config import resolve

    flags = {"env": env, "algorithm": algorithm, "steps": steps, "workers": workers, "seed": seed}
    changes = changes_of(
        sets, device=device, metrics_port=metrics_port, stop_at_return=stop_at_return, **flags
    )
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

    changes = changes_of(
        sets, env=env, steps=steps, workers=workers, device=device, metrics_port=metrics_port
    )
    resume(RunFolder.existing(run), changes, trust, Session(local, address, BEGAN))


@app.command()
def sweep(
    out: Annotated[str, Option(metavar="FOLDER", help="For its runs and their report.")],
    config: Config = None,
    seeds: Annotated[str, Option(metavar="N|LIST", help="A count, or as in 1,2,5-7.")] = "3",
    grid: Annotated[
        list[str] | None, Option(metavar="KEY=A,B,...", help="A setting's values.")
    ] = None,
    parallel: Annotated[int | None, Option(min=1, help="Default: as many as fit.")] = None,
    preset: Preset = None,
    env: Env = None,
    algorithm: AlgorithmName = None,
    steps: Steps = None,
    workers: Workers = None,
    device: Device = None,
    stop_at_return: StopAtReturn = None,
    address: Address = None,
    local: Local = False,
    sets: Sets = None,
) -> None:
    """Train each seed at each point of a grid, then report. Repeat the command to go on."""
    from perilune import layers
    from perilune.launch import Session
    from perilune.sweep import points, sweep

    flags = {"env": env, "algorithm": algorithm, "steps": steps, "workers": workers}
    changes = changes_of(sets, device=device, stop_at_return=stop_at_return, **flags)
    given = [layers.from_file(config) if config else {}, changes]
    sweep(preset, given, points(grid or [], seeds), out, parallel, Session(local, address))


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
    check(*resolve(None, given, changes_of(sets)), Session(local, address), print)


@app.command()
def status(run: Run, as_json: Json = False) -> None:
    """Show how a run stands."""
    from perilune import control

    state = control.status(RunFolder.existing(run))
    print(json.dumps(state) if as_json else describe(state, run))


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
    print(describe(control.status(folder), run))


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
