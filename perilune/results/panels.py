"""A video's frames: a panel for each policy, with its picture, its Q and what followed."""

import math
import re
import zlib
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from perilune_core.arrays import Array
from perilune_core.errors import BadInput
from perilune_core.extras import require

Size = tuple[int, int]

MAX_SIZE, MIN_SIDE = (1920, 1080), 160
_MIN_WIDTH = 480  # of a panel, if the size is ours to choose
# Heights, as shares of a panel's width.
_LINE, _CHART = 0.065, 0.13
_PAGE, _INK, _SOFT, _Q, _RETURN = "#11151d", "#e6e9ef", "#4a5466", "#f59a52", "#62a8f5"


@dataclass
class Clip:
    title: str
    fps: float = 30
    size: Size | None = None
    frames: list[tuple[Size, bytes]] = field(default_factory=list)  # compressed RGB
    totals: Array = field(default_factory=lambda: np.zeros(1))  # the return so far, by frame
    values: tuple[Array, Array] | None = None  # Q, and the return that followed


class Sheet:
    def __init__(self, size: str | None) -> None:
        self._image, self._draw, self._fonts = (
            require("video", f"PIL.{name}") for name in ("Image", "ImageDraw", "ImageFont")
        )
        self._size = _parsed(size) if size else None

    def arrange(self, clips: list[Clip]) -> Size:
        """Choose the grid whose panels are largest. Gives the frames' size."""
        self._clips, sizes = clips, [clip.size for clip in clips if clip.size]
        self._aspect = max(height / width for width, height in sizes)
        tall = self._aspect + _LINE + (_LINE + _CHART) * any(clip.values for clip in clips)
        room = self._size or MAX_SIZE
        widest = math.inf if self._size else max(_MIN_WIDTH, sizes[0][0])

        def width_with(columns: int) -> float:
            return min(widest, room[0] / columns, room[1] / -(-len(clips) // columns) / tall)

        self._columns = columns = max(range(len(clips), 0, -1), key=width_with)
        self._width, self._height = int(width_with(columns)), int(width_with(columns) * tall)
        used = columns * self._width, -(-len(clips) // columns) * self._height
        size = self._size or (used[0] + used[0] % 2, used[1] + used[1] % 2)
        self._origin = (size[0] - used[0]) // 2, (size[1] - used[1]) // 2
        self._canvas = self._image.new("RGB", size, _PAGE)
        self._font = self._fonts.load_default(max(6, 0.56 * _LINE * self._width))
        self._drawn = [-1] * len(clips)
        return size

    def frame(self, step: int) -> bytes:
        """A clip that has ended stays on its last picture."""
        for index, clip in enumerate(self._clips):
            if (at := min(step, len(clip.frames) - 1)) != self._drawn[index]:
                row, column = divmod(index, self._columns)
                left, top = self._origin
                corner = left + column * self._width, top + row * self._height
                self._canvas.paste(self._panel(clip, at), corner)
                self._drawn[index] = at
        return bytes(self._canvas.tobytes())

    def _panel(self, clip: Clip, at: int) -> Any:
        width, line = self._width, _LINE * self._width
        panel, pad = self._image.new("RGB", (width, self._height), _PAGE), line / 4
        (size, data), pen = clip.frames[at], self._draw.Draw(panel)
        scale = min((width - 2 * pad) / size[0], self._aspect * width / size[1])
        fitted = [max(1, round(side * scale)) for side in size]
        picture = self._image.frombytes("RGB", size, zlib.decompress(data))
        picture = picture.resize(fitted, self._image.Resampling.BILINEAR)
        panel.paste(picture, ((width - fitted[0]) // 2, int(line)))

        def write(left: str, right: str, y: float, colours: tuple[str, str]) -> None:
            room = width - 4 * pad - self._font.getlength(right)
            while len(left) > 1 and self._font.getlength(left) > room:
                left = "…" + left[2:]
            pen.text((pad, y), left, colours[0], self._font, "lm")
            pen.text((width - pad, y), right, colours[1], self._font, "rm")

        write(clip.title, f"score {clip.totals[at]:,.0f}", line / 2, (_INK, _INK))
        if clip.values:
            q, followed = clip.values
            at, top = min(at, len(q) - 1), line + self._aspect * width
            labels = f"Q {q[at]:,.1f}", f"return that followed {followed[at]:,.1f}"
            write(*labels, top + line / 2, (_Q, _RETURN))
            self._chart(pen, clip.values, at, (pad, top + line, width - pad, self._height - pad))
        return panel

    def _chart(
        self, pen: Any, values: tuple[Array, Array], at: int, box: tuple[float, ...]
    ) -> None:
        left, top, right, bottom = box
        steps = np.unique(np.linspace(0, at, self._width // 2).round().astype(int))
        low, high = np.min(values), np.max(values)
        x = left + (right - left) * steps / max(1, len(values[0]) - 1)
        pen.line([left, bottom, right, bottom], _SOFT)
        for series, colour in zip(values, (_Q, _RETURN), strict=True):
            y = bottom - (bottom - top) * (series[steps] - low) / (high - low or 1)
            pen.line(np.stack([x, y], 1).ravel().tolist(), colour, max(1, self._width // 300))


def _parsed(size: str) -> Size:
    found = re.fullmatch(r"\s*(\d{1,5})\s*[xX]\s*(\d{1,5})\s*", size)
    width, height = map(int, found.groups()) if found else (0, 0)
    if not (MIN_SIDE <= width <= MAX_SIZE[0] and MIN_SIDE <= height <= MAX_SIZE[1]):
        raise BadInput(f"--size {size}: give WIDTHxHEIGHT, from {MIN_SIDE}x{MIN_SIDE} to 1920x1080")
    return width - width % 2, height - height % 2  # as H.264 needs
