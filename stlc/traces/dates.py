"""Dates and times of day, as loggers and spreadsheets spell them. All results are nanoseconds."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stlc.traces import arrow
from stlc.traces.parsing import Text
from stlc.traces.stamps import DAY, Form

YEARS = range(1700, 2200)  # their nanoseconds since 1970 fit in int64
EXPECTED = "a number or an ISO 8601 date from 1700 to 2199, such as 2025-03-01T10:00:00.5Z"
_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]

# The spellings of a day, and the orders of year, month and day that each may be meant in.
_DAYS = {
    r"(\d{4})[-./](\d\d?)[-./](\d\d?)": ["ymd"],
    r"(\d{4})(\d\d)(\d\d)": ["ymd"],
    r"(\d\d?)\.(\d\d?)\.(\d{4}|\d\d)": ["dmy"],
    r"(\d\d?)/(\d\d?)/(\d{4}|\d\d)": ["mdy", "dmy"],
    r"(\d\d?)-(\d\d?)-(\d{4})": ["mdy", "dmy"],
    r"(\d\d?)[- ]([A-Za-z]{3})[- ](\d{4}|\d\d)": ["dmy"],
}
_DAY = "|".join(spelling.replace("(", "(?:") for spelling in _DAYS)
_SUFFIXES = r"(?: ?(?P<half>[AaPp])[Mm])? ?(?P<zone>Z|UTC|[+-]\d\d(?::?\d\d)?)?"
_AFTER_HOUR = r"(?P<minute>\d\d)(?::?(?P<second>\d\d)(?:[.,](?P<fraction>\d{1,9})\d*)?)?" + _SUFFIXES
_DATED = rf"^(?P<day>{_DAY})(?:(?:T|,? +)(?P<hour>\d\d?):?{_AFTER_HOUR})?$"
_UNDATED = rf"^(?P<hour>\d{{1,6}}):{_AFTER_HOUR}$"
_NUMBER = re.compile(r"\d+([.,]\d*)?([eE][+-]?\d+)?")
_TIME_OF_DAY = r"\d+:\d\d"

Stamps = tuple[np.ndarray, Form]


def stamps(text: Text, beside_date: bool) -> Stamps | None:
    """A column of dates or of times of day, if its first cell is one. Empty cells get any value."""
    filled = ~text.empty()
    first = text.cells[int(filled.argmax())].as_py()
    if re.fullmatch(r"\d+:\d\d", first) and not beside_date:
        text.refuse(filled, "may be hours or minutes: write 10:00:00")
    if re.match(_TIME_OF_DAY, first):
        return _times_of_day(text, filled)
    if re.match(_DAY, first) and not _NUMBER.fullmatch(first):
        return _iso(text, first) or _dates(text, filled)
    return None


def days(text: Text) -> np.ndarray | None:
    """A column of days that stands beside the times of day. None if it is one day, in an unclear spelling."""
    filled = ~text.empty()
    words, index = arrow.distinct(text.cells)
    words = [re.sub(r"[ T]00:00:00(\.0*)?$", "", word) for word in words]
    readings = _readings(words)
    if len(set(words) - {""}) == 1 and (len(readings) != 1 or None in readings[0]):
        return None
    return _days(text, filled, words, index)


def _iso(text: Text, first: str) -> Stamps | None:
    """The usual case, which Arrow parses at once."""
    zoned = bool(re.search(r":.*(Z|[+-]\d\d(:?\d\d)?)$", first))
    kind = pa.timestamp("ns", "UTC" if zoned else None)
    with suppress(pa.ArrowInvalid):
        text.cells[:1].cast(kind)
        return arrow.values(text.cells.cast(kind)), "UTC dates" if zoned else "local dates"
    return None


def _dates(text: Text, filled: np.ndarray) -> Stamps:
    parts = _parts(text, filled, _DATED)
    clock, zoned = _clock(text, filled, parts, hours=24)
    day = _days(text, filled, *arrow.distinct(parts["day"]))
    return day + clock, "UTC dates" if zoned else "local dates"


def _times_of_day(text: Text, filled: np.ndarray) -> Stamps:
    """Their hours may pass 24, as those of a duration do."""
    clock, zoned = _clock(text, filled, _parts(text, filled, _UNDATED), hours=10**6)
    return clock, "UTC times" if zoned else "durations"


def _parts(text: Text, filled: np.ndarray, pattern: str) -> dict[str, pa.Array]:
    """What each named group of the pattern matches."""
    found = pc.extract_regex(text.cells, pattern)
    _refuse(text, arrow.nulls(found) & filled)
    return dict(zip(found.type.names, found.flatten()))


def _clock(text: Text, filled: np.ndarray, parts: dict[str, pa.Array], hours: int) -> tuple[np.ndarray, bool]:
    """The time since midnight, in UTC if it has a zone, and whether it has."""
    hour, minute, second = (
        _digits(pc.ascii_lpad(parts[name], 1, "0")) for name in ("hour", "minute", "second")
    )
    nanoseconds = _digits(pc.ascii_rpad(parts["fraction"], 9, "0"))
    afternoon = arrow.matching(parts["half"], "[Pp]")
    twelve_hour = arrow.matching(parts["half"], ".")
    _refuse(text, filled & ((hour >= np.where(twelve_hour, 13, hours)) | (minute > 59) | (second > 60)))
    hour = np.where(twelve_hour, hour % 12, hour) + 12 * afternoon

    zones, index = arrow.distinct(parts["zone"])
    zoned = np.array(list(map(bool, zones)))[index]
    _refuse(text, filled & (zoned != zoned[filled.argmax()]))
    minutes = 60 * hour + minute - np.array(list(map(_offset, zones)))[index]
    return (60 * minutes + second) * 10**9 + nanoseconds, bool(zoned.any())


def _digits(cells: pa.Array) -> np.ndarray:
    return arrow.values(cells.cast(pa.int64()))


def _offset(zone: str) -> int:
    """In minutes."""
    if not zone.startswith(("+", "-")):
        return 0
    minutes = 60 * int(zone[1:3]) + int(zone[3:].lstrip(":") or 0)
    return -minutes if zone[0] == "-" else minutes


def _days(text: Text, filled: np.ndarray, words: Sequence[str], index: np.ndarray) -> np.ndarray:
    """`words` are the different days, and `index` says which one each cell has."""
    best, *others = _readings(words)
    _refuse(text, filled & np.array([day is None for day in best])[index])
    for other in others:
        differs = np.array([day != rival for day, rival in zip(best, other)])
        text.refuse(differs[index], "may have its day or its month first: write ISO 8601 dates")
    return np.array([day or 0 for day in best], np.int64)[index] * DAY


def _readings(words: Sequence[str]) -> list[list[int | None]]:
    """Days since 1970, spelled like the first, in each order that fits the most. An empty word is 0."""
    first = next(filter(None, words), "")
    spelling = next((each for each in _DAYS if re.fullmatch(each, first)), next(iter(_DAYS)))
    readings = [[_day(word, spelling, order) if word else 0 for word in words] for order in _DAYS[spelling]]
    fewest = min(reading.count(None) for reading in readings)
    best = [reading for reading in readings if reading.count(None) == fewest]
    return best[:1] if best[0] == best[-1] else best


def _day(word: str, spelling: str, order: str) -> int | None:
    found = re.fullmatch(spelling, word)
    if found is None:
        return None
    parts = dict(zip(order, found.groups()))
    try:
        month = int(parts["m"]) if parts["m"].isdigit() else _MONTHS.index(parts["m"].lower()) + 1
        year = int(parts["y"]) if len(parts["y"]) == 4 else 2000 + int(parts["y"])
        day = date(year, month, int(parts["d"]))
    except ValueError:
        return None
    return (day - date(1970, 1, 1)).days if day.year in YEARS else None


def _refuse(text: Text, wrong: np.ndarray) -> None:
    text.refuse(wrong, f"is not {EXPECTED}, written like the first")
