"""Occupancy maps, as ROS's map server and the Moving AI benchmarks (Sturtevant, 2012) store them."""

import io
import math
import re
import warnings
from functools import lru_cache
from typing import Any

import numpy as np

from stlc.frontend.files.folder import BadFile, Folder, text_of
from stlc.frontend.resource_limits import MAX_MAP_CELLS, MAX_MAP_WALLS
from stlc.ir.fields.outline import MAX_SIDE, OccupancyMap

_MAX_YAML_BYTES = 1 << 16
_IMAGE_FORMATS = ("PPM", "PNG", "BMP", "JPEG", "TIFF", "GIF")  # Pillow runs another program for some others
_UNKNOWN_GREY = 205  # what ROS saves for an unknown cell
_PASSABLE, _BLOCKED = b".GS", b"@OTW"


def read_map(name: str, folder: Folder) -> OccupancyMap:
    content = folder.read(name)
    if name.lower().endswith(".map"):
        return _moving_ai(content)
    if not name.lower().endswith((".yaml", ".yml")):
        raise BadFile(
            "is not a map", "give a ROS map's `.yaml`, which names its image, or a Moving AI `.map`"
        )
    image = _settings(content)["image"]
    try:
        return _ros(content, folder.read(image, beside=name))
    except BadFile as error:
        error.complaint = f"names the image `{image[:200]}`, which {error.complaint}"
        raise


def _check_size(width: int, height: int) -> None:
    if max(width, height) > MAX_SIDE or width * height > MAX_MAP_CELLS:
        raise _too_many_cells()


def _too_many_cells() -> BadFile:
    complaint = f"has more than {MAX_MAP_CELLS:,} cells, or {MAX_SIDE:,} on a side"
    return BadFile(complaint, "crop it, or lower its resolution", too_large=True)


def _checked(free: np.ndarray, resolution: float, origin: list[float]) -> OccupancyMap:
    if not free.any():
        raise BadFile("has no free cell")
    grid = OccupancyMap(free, resolution, np.array(origin))
    if grid.count_walls() > MAX_MAP_WALLS:
        complaint = f"has more than {MAX_MAP_WALLS:,} straight runs of wall"
        raise BadFile(complaint, "filter out its noise", too_large=True)
    return grid


# A mission is lowered again for some new params and for each edit, and a map keeps its index.
@lru_cache(maxsize=2)
def _moving_ai(content: bytes) -> OccupancyMap:
    """Cell (column, row) is the unit square centred on that point, as the scenario files count."""
    lines = text_of(content).rstrip().splitlines()
    start = next((index for index, line in enumerate(lines[:10], 1) if line.strip().lower() == "map"), 0)
    header = dict(re.findall(r"(?m)^\s*(height|width)\s+([0-9]{1,9})\s*$", "\n".join(lines[:start]).lower()))
    if len(header) < 2:
        raise BadFile(
            "is not a Moving AI map", "one starts with the lines `type`, `height`, `width` and `map`"
        )
    width, height = int(header["width"]), int(header["height"])
    _check_size(width, height)
    rows = [(number, line.strip()) for number, line in enumerate(lines[start:], start + 1) if line.strip()]
    if len(rows) != height:
        raise BadFile(f"has {len(rows):,} rows, but a `height` of {height:,}")
    terrain = bytearray()
    for number, row in rows:
        if len(row) != width:
            raise BadFile(f"has {len(row):,} cells on line {number}, but a `width` of {width:,}")
        if others := row.encode().translate(None, _PASSABLE + _BLOCKED):
            advice = "`.`, `G` and `S` are free, and `@`, `O`, `T` and `W` are occupied"
            raise BadFile(f"has the unknown terrain `{others.decode()[0]}` on line {number}", advice)
        terrain += row.encode()
    is_free = np.isin(np.arange(256), list(_PASSABLE))
    return _checked(is_free[np.frombuffer(terrain, np.uint8)].reshape(height, width), 1, [-0.5, -0.5, 0])


def _settings(content: bytes) -> dict[str, Any]:
    """Those of a ROS map, checked, and with ROS's usual values for any that may be left out."""
    import yaml

    if len(content) > _MAX_YAML_BYTES:
        raise BadFile(
            f"is larger than {_MAX_YAML_BYTES >> 10} kB, so it is not a ROS map's YAML", too_large=True
        )
    try:
        given = yaml.load(text_of(content), yaml.BaseLoader)  # builds only texts, lists and dictionaries
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        raise BadFile("is not valid YAML" + (f" on line {mark.line + 1}" if mark else "")) from None
    for key in ("image", "resolution", "origin"):
        if not isinstance(given, dict) or key not in given:
            raise BadFile(f"has no `{key}`", "a ROS map gives at least `image`, `resolution` and `origin`")
    given = {"negate": "0", "free_thresh": "0.196", "occupied_thresh": "0.65", "mode": "trinary"} | given
    settings = {
        "image": given["image"],
        "resolution": _number(given["resolution"]),
        "origin": list(map(_number, given["origin"])) if isinstance(given["origin"], list) else [],
        "free_thresh": _number(given["free_thresh"]),
        "occupied_thresh": _number(given["occupied_thresh"]),
        "mode": _word(given["mode"]),
        "negate": {"0": False, "false": False, "1": True, "true": True}.get(_word(given["negate"])),
    }
    _check_settings(settings)
    return settings


def _check_settings(settings: dict[str, Any]) -> None:
    origin = settings["origin"]
    demands = {
        "image": ("a file's name", _word(settings["image"])),
        "resolution": ("a number from 1e-9 to 1e9", 1e-9 <= settings["resolution"] <= 1e9),
        "origin": ("[x, y, yaw], in finite numbers", len(origin) == 3 and all(map(math.isfinite, origin))),
        "free_thresh": ("a number from 0 to 1", 0 <= settings["free_thresh"] <= 1),
        "occupied_thresh": ("a number from 0 to 1", 0 <= settings["occupied_thresh"] <= 1),
        "mode": ("`trinary`, `scale` or `raw`", settings["mode"] in ("trinary", "scale", "raw")),
        "negate": ("0 or 1", settings["negate"] is not None),
    }
    for key, (wanted, holds) in demands.items():
        if not holds:
            raise BadFile(f"has a wrong `{key}`: it must be {wanted}")
    if max(map(abs, origin[:2])) > 1e12 * settings["resolution"]:
        raise BadFile("has an `origin` so far away that rounding would blur its cells")


def _number(value: Any) -> float:
    try:
        return float(value)
    except TypeError, ValueError:
        return math.nan


def _word(value: Any) -> str:
    return value.lower() if isinstance(value, str) else ""


@lru_cache(maxsize=2)
def _ros(description: bytes, image: bytes) -> OccupancyMap:
    settings = _settings(description)
    levels, white, opaque = _pixels(image)
    grey = np.arange(white + 1) * 255 / white
    if settings["mode"] == "raw":
        occupancy = grey / 100
    else:
        occupancy = grey / 255 if settings["negate"] else (255 - grey) / 255
    is_free = (occupancy < settings["free_thresh"]) & (occupancy <= settings["occupied_thresh"])
    if settings["mode"] == "trinary":
        is_free &= grey != _UNKNOWN_GREY  # some releases of Nav2 save a threshold that would make it free
    free = is_free[levels] & opaque
    return _checked(free[::-1], settings["resolution"], settings["origin"])  # an image starts at its top


def _pixels(content: bytes) -> tuple[np.ndarray, int, Any]:
    """The sum of each pixel's colours, that sum for white, and whether each pixel is opaque."""
    from PIL import Image

    try:
        with warnings.catch_warnings(action="ignore"):
            image = Image.open(io.BytesIO(content), formats=_IMAGE_FORMATS)
            _check_size(*image.size)
            if image.mode.startswith("I"):
                return np.asarray(image).clip(0, 65535), 65535, True
            if image.mode in ("1", "L") and not image.has_transparency_data:
                return np.asarray(image.convert("L")), 255, True
            red, green, blue, alpha = map(np.asarray, image.convert("RGBA").split())
            return red.astype(np.uint16) + green + blue, 3 * 255, alpha == 255
    except Image.DecompressionBombError:
        raise _too_many_cells() from None
    except OSError, ValueError, SyntaxError, EOFError:
        raise BadFile("is damaged, or is not a PGM, PNG, BMP, JPEG, TIFF or GIF image") from None
