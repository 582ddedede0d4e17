"""Refuses a run that cannot work, before anything is started or written."""

from perilune.prefill import prefill_rows
from perilune.shipping import lent_objects
from perilune_core.arrays import row_count
from perilune_core.errors import BadInput
from perilune_core.settings import RunSettings
from perilune_core.spaces import Spaces
from replay_server import wire
from replay_server.memory import require_room


def require_possible(settings: RunSettings, spaces: Spaces, local: bool, on_cluster: bool) -> None:
    worker_gpu = getattr(settings.algorithm, "worker_gpu", 0)
    if (settings.learner.device == "cuda" or worker_gpu) and not on_cluster:
        _require_gpu()
    if not local:
        lent_objects(settings)
    elif settings.workers.auto:
        raise BadInput("--local is one process: give a number for --workers")
    elif not settings.workers.count:
        raise BadInput("with no workers, rows come over gRPC: drop --local")
    if not settings.evaluation.episodes and settings.stop_at_return is not None:
        raise BadInput("--stop-at-return needs evaluations: raise evaluation.episodes")
    _require_one_call(settings, spaces)


def checked_prefill(settings: RunSettings, spaces: Spaces) -> int:
    """The number of its rows, all of which are fit to store."""
    replay, imported = settings.replay, sum(map(row_count, prefill_rows(settings, spaces)))
    if imported > settings.steps and not replay.address:
        schema, prioritised = spaces.transition_schema(), replay.priority_exponent > 0
        require_room(schema, replay.capacity, prioritised, imported + settings.steps)
    return imported


def _require_one_call(settings: RunSettings, spaces: Spaces) -> None:
    """The size of a round of whole episodes is known only once it is in."""
    algorithm, rounds = settings.algorithm, settings.algorithm.rounds()
    if rounds and rounds.episodes:
        return
    rows = min(rounds.size, settings.steps) if rounds else algorithm.batch_size
    size = rows * wire.row_bytes(algorithm.columns(spaces))
    if rows > wire.MAX_ROWS_PER_CALL or size > wire.MAX_REPLY_BYTES:
        what, key = ("round", "round_steps") if rounds else ("batch", "batch_size")
        raise BadInput(
            f"a {what} of {rows:,} rows and {size / 1e6:,.0f} MB is too big for one call: "
            f"lower algorithm.{key}"
        )


def _require_gpu() -> None:
    import torch

    if not torch.cuda.is_available():
        raise BadInput(
            "the run asks for a GPU, but torch finds no GPU here: use --device cpu or auto, "
            "and no algorithm.worker_gpu"
        )
