"""`perilune eval`: a stored policy on episodes that neither training nor selection has seen."""

from threadpoolctl import threadpool_limits

from perilune import roles
from perilune.layers import Layer
from perilune.run_folder import Record, RunFolder, read_json
from perilune.stored import open_settings
from perilune_core.arrays import within
from perilune_core.errors import BadInput
from perilune_core.seeds import HELD_OUT_SEEDS
from perilune_core.spaces import actions_from


def score(folder: RunFolder, checkpoint: str, episodes: int, changes: Layer, trust: bool) -> Record:
    snapshot = folder.read_policy(checkpoint)
    settings, spaces = open_settings(folder, changes, trust, networked=False)
    arrays = snapshot.weights.arrays
    actions = actions_from(within("action", arrays))
    trained_on = (arrays["observation.mean"].shape, actions.kind, actions.size)
    if trained_on != (spaces.observation.shape, spaces.actions.kind, spaces.actions.size):
        raise BadInput(f"the policy does not fit the spaces of {settings.env.id}: name its own")
    evaluator = roles.evaluator(settings, spaces)
    evaluator.begin(snapshot.weights, HELD_OUT_SEEDS[:episodes])
    with threadpool_limits(1, "blas"):
        while evaluator.step():
            pass
    seconds = snapshot.evaluation.get("seconds", read_json(folder.summary).get("seconds"))
    when = {"env_steps": snapshot.env_steps, "updates": snapshot.updates, "seconds": seconds}
    return {"checkpoint": checkpoint, **when, **(evaluator.report() or {})}
