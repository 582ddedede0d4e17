"""`perilune video`: films policies from one start, and encodes them side by side."""

import contextlib
import math
import os
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from perilune import roles
from perilune.layers import Layer
from perilune.results import scoring
from perilune.results.panels import Clip, Sheet
from perilune.run_folder import RunFolder
from perilune_core.environments import Env
from perilune_core.errors import BadInput
from perilune_core.extras import require
from perilune_core.files import save_as
from perilune_core.seeds import HELD_OUT_SEEDS
from perilune_core.settings import RunSettings
from perilune_core.spaces import Moves, Spaces
from perilune_core.weights import Snapshot

MAX_PANELS = 16
_LAST_FRAME_SECONDS = 1
# The palette is from the first frames, so that ffmpeg need not hold them all.
_PALETTE = "split[a][b];[a]trim=end_frame=50,palettegen=64[p];[b][p]paletteuse=dither=none"
# The most frames a second, and how ffmpeg is to encode them.
_FORMATS: dict[str, tuple[int, dict[str, Any]]] = {
    ".mp4": (60, {"codec": "libx264", "output_params": ["-crf", "20", "-preset", "veryfast"]}),
    ".gif": (25, {"codec": "gif", "pix_fmt_out": "pal8", "output_params": ["-vf", _PALETTE]}),
}


def film(
    policies: list[tuple[RunFolder, list[str]]],
    file: Path,
    size: str | None,
    episode: int,
    seconds: float,
    changes: Layer,
    trust: bool,
) -> str:
    """`policies` has each run with its checkpoints."""
    if (kind := file.suffix.lower()) not in _FORMATS:
        raise BadInput(f"{file} must end in .mp4 or .gif")
    if sum(len(checkpoints) for _, checkpoints in policies) > MAX_PANELS:
        raise BadInput(f"a video holds {MAX_PANELS} policies at most")
    ffmpeg, sheet, (most, codec) = require("video", "imageio_ffmpeg"), Sheet(size), _FORMATS[kind]
    for name in ("SDL_VIDEODRIVER", "SDL_AUDIODRIVER"):
        os.environ.setdefault(name, "dummy")
    clips = []
    for folder, checkpoints in policies:
        settings, spaces, snapshots = scoring.open_policies(folder, checkpoints, changes, trust)
        for snapshot in snapshots:
            share = f"{snapshot.env_steps / max(1, snapshots[-1].env_steps):.0%}"
            name = folder.name if len(policies) > 1 or len(snapshots) == 1 else share
            clip = Clip(f"{name} · {snapshot.env_steps:,} steps")
            _shoot(clip, settings, spaces, snapshot, HELD_OUT_SEEDS[episode], seconds)
            clips.append(clip)
    stride = math.ceil(clips[0].fps / most)
    fps, (width, height) = clips[0].fps / stride, sheet.arrange(clips)
    end = max(len(clip.frames) for clip in clips) + round(_LAST_FRAME_SECONDS * clips[0].fps)
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, f"video{kind}")
        options = {"fps": fps, "quality": None, "macro_block_size": 2, "ffmpeg_log_level": "error"}
        with contextlib.closing(
            ffmpeg.write_frames(path, (width, height), **options, **codec)
        ) as out:
            out.send(None)
            for step in range(0, end, stride):
                out.send(sheet.frame(step))
        save_as(file, path.read_bytes())
    return f"wrote {file}: {width} x {height}, {end / clips[0].fps:.1f} s"


def _shoot(
    clip: Clip, settings: RunSettings, spaces: Spaces, snapshot: Snapshot, seed: int, seconds: float
) -> None:
    """The frames are kept, since the return that follows a state is known only at the end."""
    if isinstance(spaces.actions, Moves):
        raise BadInput("a board game has no pictures: watch it with `perilune play`")

    def watch(env: Env) -> None:
        clip.fps = env.metadata.get("render_fps") or clip.fps
        if not clip.frames or len(clip.frames) < seconds * clip.fps:
            picture = np.asarray(env.render(), np.uint8)
            height, width, _ = picture.shape
            clip.size = clip.size or (width, height)
            clip.frames.append(((width, height), zlib.compress(picture[..., :3].tobytes(), 1)))

    kwargs = settings.env.kwargs | {"render_mode": "rgb_array"}
    env = settings.env.model_copy(update={"kwargs": kwargs})
    with _as_rendering_fault(env.id), threadpool_limits(1, "blas"):
        flown, clip.values = roles.load("actors.evaluator:watched_episode")(
            settings.model_copy(update={"env": env}), spaces, snapshot.weights, seed, watch
        )
    clip.totals = np.cumsum([0, *flown.rewards[: flown.length]])


@contextlib.contextmanager
def _as_rendering_fault(name: str) -> Iterator[None]:
    try:
        yield
    except BadInput:
        raise
    except Exception as error:
        raise BadInput(
            f"cannot film {name}: {type(error).__name__}: {error}\n"
            'It must take render_mode="rgb_array", and its render() must then return a picture.'
        ) from error
