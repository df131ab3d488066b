"""Charts as plain data. `svg.py` draws them for pages, and `figure.py` with matplotlib."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

PALETTE = ("#2563c9", "#e07b1a", "#8a4fc7", "#0f9aa8", "#d1478c", "#8c6239", "#7d9a1c", "#33415c")
GREEN, RED, AMBER, SKY = "#23965a", "#d13b30", "#d9a013", "#6fb1d6"
INK, GREY, FRAME, GRID, WHITE = "#1f2933", "#616e7c", "#cbd2d9", "#edf0f3", "#ffffff"
GAP = np.full((1, 2), np.nan)
COLUMNS = 600  # that a long line is thinned to
HUGE = 1e150  # larger values are not drawn: their squares would overflow
UNNAMED = " "  # the label of a line that has a reading in the legend, and no key

Range = tuple[float, float]


@dataclass(frozen=True)
class Style:
    width: float = 0.0  # of the outline, in pixels
    fill: float = 0.0  # opacity
    opacity: float = 1.0
    dashed: bool = False
    dots: bool = False
    opaque: bool = False  # the fill hides what lies under it
    align: str = ""  # of a text: "center" or "left"


LINE = Style(2)
THIN = Style(1.1, opacity=0.8)
DASHED = Style(1.1, dashed=True)
LIMB = Style(4, opacity=0.55)
REGION = Style(1.1, fill=0.25)
HALO = Style(0.8, fill=0.05, opacity=0.6, dashed=True)
SOLID = Style(1.1, fill=0.25, opaque=True)
SHADE = Style(fill=0.14)
BAR = Style(fill=0.85)
DOT = Style(10, dots=True)
SPECK = Style(5, dots=True)
TEXT = Style(align="center")
HEADING = Style(align="left")


@dataclass(frozen=True, eq=False)
class Shape:
    style: Style
    points: np.ndarray  # rows of x and y; a row of NaN separates two pieces
    colour: str = INK
    label: str = ""  # for the legend, or the text itself
    frames: Sequence[np.ndarray] = ()  # the points at each stop of the slider
    readings: Sequence[float] = ()  # what the legend shows at each stop

    @property
    def paint(self) -> str:
        """The fill, as `#rrggbbaa`."""
        share = self.style.fill
        if self.style.opaque:
            return "#" + bytes(round(255 - share * (255 - v)) for v in bytes.fromhex(self.colour[1:])).hex()
        return f"{self.colour}{round(255 * share):02x}"


@dataclass(frozen=True, eq=False)
class Chart:
    title: str
    shapes: list[Shape]
    x: Range
    y: Range
    xlabel: str = "t"
    ylabel: str | None = ""  # None leaves out the axis
    height: float = 0.34  # as a share of the width
    timed: bool = True  # x is the slider's time
    logarithmic: bool = False  # x holds powers of ten
    instant: str = ""  # what a still picture adds to the title
    levels: Mapping[float, str] | None = None  # the marks of the y axis, where they are not round numbers

    @property
    def ticks(self) -> tuple[dict[float, str], dict[float, str]]:
        across = _ticks(*self.x, 7)
        if self.logarithmic:
            across = {k: f"{10.0**k:g}" for k in range(math.ceil(self.x[0]), math.floor(self.x[1]) + 1)}
        if max(map(len, across.values())) >= 7:  # long labels need more room
            across = _ticks(*self.x, 4)
        up = {} if self.ylabel is None else _ticks(*self.y, max(4, 10 * self.height))
        return across, up if self.levels is None else dict(self.levels)

    @property
    def legend(self) -> list[Shape]:
        named = {s.label: s for s in self.shapes if s.label and not s.style.align}
        return list(named.values()) if len(named) <= 12 else []

    def near(self, points: np.ndarray) -> np.ndarray:
        """With what is far out of view, or infinite, brought closer."""
        low, high = np.transpose([self.x, self.y])
        return np.clip(points, low - 9 * (high - low), high + 9 * (high - low))


def colour(index: int) -> str:
    return PALETTE[index % len(PALETTE)]


def pieces(parts: Iterable[np.ndarray]) -> np.ndarray:
    return np.concatenate([GAP, *(each for part in parts for each in (part, GAP))])


def stretches(mask: np.ndarray) -> list[list[int]]:
    """The start and stop of each run of true values."""
    padded = np.concatenate([[False], mask, [False]])
    return np.flatnonzero(padded[1:] != padded[:-1]).reshape(-1, 2).tolist()


def split(points: np.ndarray) -> list[np.ndarray]:
    return [points[start:stop] for start, stop in stretches(~np.isnan(points).any(axis=1))]


def curve(x: np.ndarray, y: np.ndarray, columns: int = COLUMNS) -> np.ndarray:
    """A line's points. A long one is thinned by min-max decimation, so that no spike is lost."""
    size = len(x) // columns
    if size > 2:
        rows = np.pad(y, (0, -len(y) % size), "edge").reshape(-1, size)
        # `fmin` and `fmax` turn each NaN into an infinity that cannot win.
        least = np.fmin(rows, np.inf).argmin(axis=1)
        greatest = np.fmax(rows, -np.inf).argmax(axis=1)
        kept = np.union1d(np.arange(0, len(y), size) + [least, greatest], [0, len(x) - 1])
        x, y = x[kept], y[kept]
    return np.column_stack([x, y])


def band(t: np.ndarray, low: Any, high: Any, where: Any = True, overhang: float = 0.15) -> np.ndarray:
    """The area between two lines, which runs `overhang` steps past its first and last sample."""
    low, high, where, _ = np.broadcast_arrays(low, high, where, t)
    rings = []
    for start, stop in stretches(where & (low <= high)):
        at = np.r_[start, np.arange(start, stop, 1 + len(t) // COLUMNS), stop - 1]
        x = t[at]
        x[[0, -1]] += overhang * (t[1] - t[0]) * np.array([-1, 1])
        rings.append(np.column_stack([np.r_[x, x[::-1]], np.r_[low[at], high[at][::-1]]]))
    return pieces(rings)


def extent(*values: Any, pad: float = 0.08) -> Range:
    """A range that shows the finite values, and is never empty."""
    flat = np.concatenate([[], *map(np.ravel, values)])
    flat = flat[abs(flat) < HUGE]
    low, high = (flat.min(), flat.max()) if len(flat) else (0.0, 0.0)
    if high - low > 1e-9 * abs(high) + 1 / HUGE:
        room = pad * (high - low)
    elif abs(high) < 1 / HUGE:  # a constant zero
        room = 1.0
    else:
        room = 0.1 * abs(high)
    return float(low - room), float(high + room)


def _ticks(low: float, high: float, count: float) -> dict[float, str]:
    """About `count` round numbers and their labels, with every digit that tells them apart."""
    power = math.floor(math.log10((high - low) / count))
    step = next(m * 10.0**power for m in (1, 2, 5, 10) if m * 10.0**power >= (high - low) / count * 0.7)
    values = [i * step for i in range(math.ceil(low / step - 1e-9), math.floor(high / step + 1e-9) + 1)]
    if -5 < power < 8:
        decimals = max(0, -math.floor(math.log10(step) + 1e-9))
        return {value: f"{value:,.{decimals}f}".replace("-", "−") for value in values}
    return {value: f"{value:.10g}".replace("e-0", "e-").replace("-", "−") for value in values}


def shortened(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"
