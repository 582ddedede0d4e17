"""`replay.prefill`: rows for a new run's buffer, from an earlier run or from an .npz file."""

import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from perilune.checkpoints import Checkpoints
from perilune.run_folder import RunFolder
from perilune.table_keeper import table_state
from perilune_core import machine
from perilune_core.arrays import Arrays, row_count
from perilune_core.errors import BadInput
from perilune_core.layout import nested
from perilune_core.settings import RunSettings
from perilune_core.spaces import Spaces
from replay_server import wire
from replay_server.rpc import Malformed
from replay_server.table import check_rows, unpacked


def prefill_rows(settings: RunSettings, spaces: Spaces) -> Iterator[Arrays]:
    """Oldest first, a call's worth at a time. Raises `BadInput` at the first that is unfit."""
    if source := settings.replay.prefill:
        read = _from_npz if source.lower().endswith(".npz") else _from_run
        try:
            for rows in read(source, settings, spaces):
                check_rows(spaces.transition_schema(), rows)
                yield rows
        except (
            Malformed,
            ValueError,
            TypeError,
            OSError,
            EOFError,
            zipfile.BadZipFile,
            zlib.error,
        ) as error:
            raise BadInput(f"replay.prefill: {source}: {error}") from error


def _from_run(source: str, settings: RunSettings, spaces: Spaces) -> Iterator[Arrays]:
    store, damage = Checkpoints(RunFolder.existing(source)), list[str]()
    manifest = store.open(damage.append)
    if manifest is None or not manifest.table.rows:
        raise BadInput(damage[0] if damage else "it has stored no rows")
    if manifest.spaces != spaces.describe():
        raise BadInput(f"its observations are {manifest.spaces}, not {spaces.describe()}")
    for key in ("gamma", "reward_clip"):
        if (theirs := manifest.settings["algorithm"].get(key)) != getattr(settings.algorithm, key):
            raise BadInput(f"its rows were summed under algorithm.{key}={theirs}: set the same")
    first_id, schema = table_state(manifest.table).first_id, spaces.transition_schema()
    for part in manifest.table.rows:
        rows, size = unpacked(store.arrays(part)), wire.rows_per_call(schema)
        for start in range(max(0, first_id - part.first_id), row_count(rows), size):
            yield {name: column[start : start + size] for name, column in rows.items()}


def _from_npz(source: str, settings: RunSettings, spaces: Spaces) -> Iterator[Arrays]:
    layout, schema, path = spaces.layout, spaces.transition_schema(), Path(source).expanduser()
    with zipfile.ZipFile(path) as archive:
        if (
            size := sum(item.file_size for item in archive.infolist())
        ) > machine.memory_bytes() / 2:
            raise BadInput(f"it unpacks to {size / 1e9:,.0f} GB, over half of the memory here")
    parts = {
        f"{side}observations{'.' * bool(leaf.path)}{leaf.name}": (side, leaf)
        for side in ("", "next_")
        for leaf in layout.leaves
    }
    needed = [*parts, "actions", "rewards", "terminations"]
    needed += ["next_action_masks"] * bool(layout.mask_from)
    with np.load(path) as file:
        if missing := [name for name in needed if name not in file]:
            raise BadInput(f"it needs the arrays {', '.join(missing)}, and has {', '.join(file)}")
        data = {name: np.atleast_1d(file[name]) for name in needed}
    if len(counts := {len(array) for array in data.values()}) > 1:
        raise BadInput(f"its arrays differ in length: {', '.join(map(str, sorted(counts)))}")
    clip, size = settings.algorithm.reward_clip or np.inf, wire.rows_per_call(schema)
    for start in range(0, row_count(data), size):
        chunk = {name: array[start : start + size] for name, array in data.items()}
        count, rows = row_count(chunk), Arrays()
        for side in ("", "next_"):
            observation = nested(
                {leaf.path: chunk[n] for n, (s, leaf) in parts.items() if s == side}
            )
            if layout.batch_size(observation) != count:
                raise BadInput(f"{side}observations must have one row for each step")
            layout.put(columns := layout.empty(count), slice(None), observation)
            rows |= {side + name: column for name, column in columns.items()}
        rows["action"] = spaces.actions.from_env(chunk["actions"])
        rows["reward"] = chunk["rewards"].reshape(count).clip(-clip, clip)
        rows["discount"] = np.where(
            chunk["terminations"].reshape(count), 0, settings.algorithm.gamma
        )
        if layout.mask_from:
            masks = chunk["next_action_masks"] != 0
            rows["next_mask"] = masks | ~masks.any(1, keepdims=True)
        if schema["action"].choices and (rows["action"] % 1).any():
            raise BadInput("its actions are not whole numbers")
        yield {name: rows[name].astype(column.dtype) for name, column in schema.items()}
