"""Going on with a run from its newest whole checkpoint."""

from collections.abc import Callable

from perilune import layers
from perilune.checkpoints import Checkpoints, Manifest
from perilune.launch import Ending, Session, launch
from perilune.layers import Layer
from perilune.ledger import Ledger, Totals
from perilune.run_folder import RunFolder
from perilune.stored import open_settings, upgraded
from perilune.supervisor import Start
from perilune.table_keeper import table_state
from perilune_core.errors import BadInput
from perilune_core.files import read_json
from perilune_core.settings import RunSettings
from perilune_core.spaces import Spaces

# The stored networks or rows were made for these, and would be wrong under others.
FIXED = {
    "seed",
    *(
        f"algorithm.{key}"
        for key in (
            *("name", "hidden", "layer_norm", "twin_critics", "dueling", "initial_temperature"),
            *("image_features", "baseline", "normalize_rewards", "blocks", "channels"),
            *("gamma", "n_step", "reward_scale", "reward_clip", "normalize_observations"),
            "initial_std",
        )
    ),
}


def resume(folder: RunFolder, changes: Layer, trust: bool, session: Session) -> Ending:
    say: Callable[[str], None] = (lambda _: None) if session.quiet else print
    with folder.held(new=False):
        settings, spaces = open_settings(folder, changes, trust, networked=True)
        summary, store = read_json(folder.summary), Checkpoints(folder)
        start, totals = Start.fresh(store, settings), Totals()
        if manifest := store.open(lambda text: say(f"warning: {text}")):
            counters, totals = table_state(manifest.table), manifest.totals
            totals.env_steps, totals.updates = counters.env_steps, manifest.learner_updates
            if settings.steps < min(totals.env_steps, manifest.settings["steps"]) or (
                settings.steps <= manifest.learner_env_steps and summary.get("status") == "finished"
            ):
                raise BadInput(
                    f"the run has taken {totals.env_steps:,} steps: give more with --steps"
                )
            changed = _changes(manifest, settings, spaces)
            if changed.keys() & {"replay.updates_per_step", "replay.warmup_steps"}:
                counters.anchor_steps = max(
                    manifest.learner_env_steps, settings.replay.warmup_steps
                )
                counters.anchor_updates = manifest.learner_updates
            learner, unscored = store.learner_state(manifest), store.unscored(manifest)
            start = Start(store, learner, counters, unscored)
            say(_restored(manifest))
            for key, change in changed.items():
                say(f"changed  {key}: {change}")
        else:
            say("the run has no checkpoint, so it starts again from step 0")
        # Writers are named after it, and the checkpoint remembers what each name has sent.
        starts = 1 + max(summary.get("starts", 1), manifest.starts if manifest else 1)
        ledger = Ledger(settings, totals, session.began, starts)
        return launch(ledger, spaces, folder, start, session)


def _changes(manifest: Manifest, settings: RunSettings, spaces: Spaces) -> dict[str, str]:
    """How the settings differ from the checkpoint's. Refuses what cannot fit."""
    old, new = map(layers.flatten, (upgraded(manifest.settings), settings.model_dump(mode="json")))
    chosen = layers.flatten(settings.model_dump(exclude_defaults=True))
    old |= {key: new[key] for key in new.keys() - old.keys() - chosen.keys()}  # added since
    changed = {
        key: f"{old.get(key)} -> {new.get(key)}"
        for key in old | new
        if old.get(key) != new.get(key)
    }
    moved = {key for key in ("algorithm.name", "algorithm.encoder") if ":" in str(old.get(key))}
    fixed = (FIXED | {"algorithm.encoder"}) - {key for key in moved if ":" in str(new[key])}
    for key in sorted(fixed & changed.keys()):
        raise BadInput(
            f"{key} cannot change ({changed[key]}), since the stored networks and rows depend on "
            "it: start a new run"
        )
    if spaces.describe() != manifest.spaces:
        raise BadInput(
            f"the run has observations {manifest.spaces}, but {settings.env.id} has "
            f"{spaces.describe()}: name the run's own environment"
        )
    if settings.replay.capacity < _rows(manifest):
        raise BadInput(f"replay.capacity must hold the {_rows(manifest):,} stored rows")
    return changed


def _rows(manifest: Manifest) -> int:
    state, parts = table_state(manifest.table), manifest.table.rows
    return state.end_id - max(state.first_id, parts[0].first_id) if parts else 0


def _restored(manifest: Manifest) -> str:
    priorities = " with their priorities" if manifest.table.priorities else ""
    return (
        f"restored step {manifest.totals.env_steps:,} and update {manifest.learner_updates:,}: "
        f"networks, targets, optimisers, normaliser, limiter, random state, "
        f"and {_rows(manifest):,} replay rows{priorities}"
    )
