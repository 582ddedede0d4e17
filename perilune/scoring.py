"""`perilune eval`: a stored policy on episodes that neither training nor selection has seen."""

from threadpoolctl import threadpool_limits

from perilune import roles
from perilune.layers import Layer
from perilune.run_folder import Record, RunFolder, read_json
from perilune.stored import open_settings
from perilune_core.arrays import within
from perilune_core.errors import BadInput
from perilune_core.layout import Layout
from perilune_core.seeds import HELD_OUT_SEEDS
from perilune_core.spaces import Spaces, actions_from


def score(folder: RunFolder, checkpoint: str, episodes: int, changes: Layer, trust: bool) -> Record:
    snapshot = folder.read_policy(checkpoint)
    settings, spaces = open_settings(folder, changes, trust, networked=False)
    arrays = snapshot.weights.arrays
    trained_on = Spaces(Layout.of_policy(arrays), actions_from(within("action", arrays)))
    if _shapes(trained_on) != _shapes(spaces):
        raise BadInput(f"the policy does not fit the spaces of {settings.env.id}: name its own")
    evaluator = roles.evaluator(settings, spaces)
    evaluator.begin(snapshot.weights, HELD_OUT_SEEDS[:episodes], folder.rivals(snapshot.env_steps))
    with threadpool_limits(1, "blas"):
        while evaluator.step():
            pass
    seconds = snapshot.evaluation.get("seconds", read_json(folder.summary).get("seconds"))
    when = {"env_steps": snapshot.env_steps, "updates": snapshot.updates, "seconds": seconds}
    return {"checkpoint": checkpoint, **when, **(evaluator.report() or {})}


def _shapes(spaces: Spaces) -> object:
    leaves = [(leaf.path, leaf.shape, leaf.sizes, leaf.axes) for leaf in spaces.layout.leaves]
    return leaves, spaces.actions.column
