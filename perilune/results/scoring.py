"""`perilune eval`: stored policies on episodes that neither training nor selection has seen."""

from threadpoolctl import threadpool_limits

from perilune import roles
from perilune.layers import Layer
from perilune.progress import describe
from perilune.results.confidence import margin
from perilune.run_folder import RunFolder
from perilune.scoreboard import MILESTONES
from perilune.stored import open_settings
from perilune_core.arrays import within
from perilune_core.errors import BadInput
from perilune_core.files import Record, read_json
from perilune_core.layout import Layout
from perilune_core.seeds import HELD_OUT_SEEDS
from perilune_core.settings import RunSettings
from perilune_core.spaces import Spaces, actions_from
from perilune_core.weights import Snapshot


def open_policies(
    folder: RunFolder, checkpoints: list[str], changes: Layer, trust: bool
) -> tuple[RunSettings, Spaces, list[Snapshot]]:
    snapshots = [folder.read_policy(checkpoint) for checkpoint in checkpoints]
    settings, spaces = open_settings(folder, changes, trust, networked=False)
    arrays = snapshots[0].weights.arrays
    trained_on = Spaces(Layout.of_policy(arrays), actions_from(within("action", arrays)))
    if _shapes(trained_on) != _shapes(spaces):
        raise BadInput(f"the policy does not fit the spaces of {settings.env.id}: name its own")
    return settings, spaces, snapshots


def chosen(folder: RunFolder, checkpoint: str, progression: bool) -> list[str]:
    """A progression is the kept policies nearest to each milestone of the steps so far."""
    if not progression:
        return [checkpoint]
    if checkpoint != "best":
        raise BadInput("--progression chooses its own policies: drop --checkpoint")
    end = folder.read_policy("last").env_steps
    kept = [*(steps for steps in folder.snapshot_steps() if steps < end), end]
    nearest = {min(kept, key=lambda steps: abs(steps - share * end)) for share in MILESTONES}
    return [*map(str, sorted(nearest - {end})), "last"]


def score(
    folder: RunFolder, checkpoints: list[str], episodes: int, changes: Layer, trust: bool
) -> list[Record]:
    """Each policy starts from the same seeds."""
    settings, spaces, snapshots = open_policies(folder, checkpoints, changes, trust)
    evaluator, lines = roles.evaluator(settings, spaces), []
    logged = {line["env_steps"]: line.get("seconds") for line in folder.read_evaluations()}
    for checkpoint, snapshot in zip(checkpoints, snapshots, strict=True):
        steps = snapshot.env_steps
        evaluator.begin(snapshot.weights, HELD_OUT_SEEDS[:episodes], folder.rivals(steps))
        with threadpool_limits(1, "blas"):
            while evaluator.step():
                pass
        scores = evaluator.report() or {}
        scores.pop("q_samples", None)
        seconds = snapshot.evaluation.get("seconds", logged.get(steps)) if steps else 0.0
        seconds = read_json(folder.summary).get("seconds") if seconds is None else seconds
        mean, half = scores["return_mean"], margin(scores["return_std"], scores["episodes"])
        lines.append(
            {"checkpoint": checkpoint, "env_steps": steps, "updates": snapshot.updates}
            | {"seconds": seconds, **scores}
            | {"return_ci95": [mean - half, mean + half] if scores["episodes"] > 1 else None}
        )
    return lines


def describe_one(line: Record) -> str:
    heading = f"{line['checkpoint']} policy" if line["checkpoint"].isalpha() else "snapshot"
    text = f"{heading}, from step {line['env_steps']:,}, on {line['episodes']} episodes"
    text += f"\n{describe(line)}"
    if interval := line["return_ci95"]:
        text += "\nthe mean return is between {:.2f} and {:.2f}, with 95 % confidence".format(
            *interval
        )
    return text


def describe_progression(lines: list[Record]) -> str:
    end = max(1, lines[-1]["env_steps"])
    rows = [
        f"{line['env_steps'] / end:5.0%} {line['env_steps']:>11,} steps  {describe(line)}"
        for line in lines
    ]
    return "\n".join([f"each policy from the same {lines[0]['episodes']} starts", *rows])


def _shapes(spaces: Spaces) -> object:
    leaves = [(leaf.path, leaf.shape, leaf.sizes, leaf.axes) for leaf in spaces.layout.leaves]
    return leaves, spaces.actions.column
