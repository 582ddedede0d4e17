"""The commands that make something of a run."""

import contextlib
import json
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from perilune.cli.options import Checkpoint, Env, Json, Run, Sets, Trust, changes_of
from perilune.run_folder import RunFolder

app = typer.Typer()

Runs = Annotated[list[str], Argument(metavar="RUN...", help="The runs' folders.")]
Progression = Annotated[
    bool, Option("--progression", help="The policies at 0, 10, 25, 50 and 100 % of the run.")
]


@app.command("eval")
def evaluate(
    run: Run,
    checkpoint: Checkpoint = "best",
    episodes: Annotated[
        int | None, Option(min=1, max=100_000, help="Default: 50, or 20 for a progression.")
    ] = None,
    progression: Progression = False,
    env: Env = None,
    trust: Trust = False,
    sets: Sets = None,
    as_json: Json = False,
) -> None:
    """Score a run's policy, and its critic's bias, on held-out episodes."""
    from perilune.results import scoring

    folder, episodes = RunFolder.existing(run), episodes or (20 if progression else 50)
    checkpoints = scoring.chosen(folder, checkpoint, progression)
    with contextlib.redirect_stdout(sys.stderr):  # an environment may print
        lines = scoring.score(folder, checkpoints, episodes, changes_of(sets, env=env), trust)
    if as_json:
        print(json.dumps(lines if progression else lines[0]))
    else:
        print(
            scoring.describe_progression(lines) if progression else scoring.describe_one(lines[0])
        )


@app.command()
def report(
    runs: Runs,
    out: Annotated[Path, Option(metavar="FILE.html", help="The page.")] = Path("report.html"),
    threshold: Annotated[
        float | None, Option(help="The return to count steps to. Default: the environment's.")
    ] = None,
) -> None:
    """Compare runs, or a folder of runs, in one HTML file that works offline."""
    from perilune.results.report import report

    for problem in report(runs, out, threshold):
        print(f"warning: {problem}", file=sys.stderr)
    print(f"wrote {out}")


@app.command()
def video(
    runs: Runs,
    file: Annotated[Path, Argument(metavar="FILE", help="FILE.mp4 or FILE.gif.")],
    checkpoint: Checkpoint = "best",
    progression: Progression = False,
    size: Annotated[str | None, Option(metavar="WxH", help="Up to 1920x1080.")] = None,
    episode: Annotated[int, Option(min=0, max=99_999, help="Which held-out start.")] = 0,
    seconds: Annotated[float, Option(min=0, max=600, help="The longest that it lasts.")] = 30,
    env: Env = None,
    trust: Trust = False,
    sets: Sets = None,
) -> None:
    """Film a policy, or several side by side from the same start."""
    from perilune.results import scoring
    from perilune.results.video import film

    policies = [
        (folder, scoring.chosen(folder, checkpoint, progression))
        for folder in map(RunFolder.existing, runs)
    ]
    print(film(policies, file, size, episode, seconds, changes_of(sets, env=env), trust))


@app.command()
def export(
    run: Run,
    file: Annotated[Path, Argument(metavar="FILE", help="FILE.onnx or FILE.safetensors.")],
    checkpoint: Checkpoint = "best",
) -> None:
    """Write a policy as one file, from raw observations to actions."""
    from perilune.results.export import export

    print(export(RunFolder.existing(run), checkpoint, file))


@app.command()
def play(
    run: Run,
    checkpoint: Checkpoint = "best",
    second: Annotated[bool, Option("--second", help="Let the network begin.")] = False,
    simulations: Annotated[int | None, Option(help="For each of its moves. Default: 100.")] = None,
) -> None:
    """Play a board game against a run's network."""
    from perilune.results.play import play

    changes = {} if simulations is None else {"algorithm": {"match_simulations": simulations}}
    play(RunFolder.existing(run), checkpoint, not second, changes)
