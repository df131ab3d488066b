"""Units of time, and the titles that mark a column as the time."""

import re
from collections.abc import Collection, Sequence
from fractions import Fraction
from functools import lru_cache

from stlc.traces.tables import loosely

# The seconds in each unit.
UNITS = {
    "ns": Fraction(1, 10**9),
    "us": Fraction(1, 10**6),
    "ms": Fraction(1, 10**3),
    "s": Fraction(1),
    "min": Fraction(60),
    "h": Fraction(3600),
    "d": Fraction(86400),
}
_SPELLINGS = {
    "ns": "ns|nsecs?|nanos|nanoseconds?",
    "us": "[uμ]s|[uμ]secs?|micros|microseconds?",
    "ms": "ms|msecs?|millis|millisecs?|milliseconds?",
    "s": "s|secs?|seconds?",
    "min": "mins?|minutes?",
    "h": "h|hrs?|hours?",
    "d": "d|days?",
}
_ANY_UNIT = "|".join(_SPELLINGS.values())
_BRACKETS = re.compile(r"(.*?)[ _]*[(\[{<](.*)[)\]}>]")
_SUFFIX = re.compile(rf"(.+?)(?:[ _]in[ _]|[ _/.,:-]+|(?<=time)|(?<=stamp))({_ANY_UNIT})")
_USUAL_NAME = re.compile("t|time|timestamp")
_OTHER_NAME = re.compile(r"t|time|time[ _]?stamps?|date[ _/]?time|elapsed[ _]time")
_DATE_NAME = re.compile(r"(?<![a-z])(date|datum)(?![a-z])|^day$")
EPOCH = (946_684_800, 2_524_608_000)  # the years 2000 to 2049, in seconds since 1970


@lru_cache(256)
def unit_named(spelling: str) -> str | None:
    """The key in `UNITS` for a spelling such as `msec`, `[s]` or `ms since boot`."""
    words = loosely(spelling).strip("()[]{}<> ")
    for unit, pattern in _SPELLINGS.items():
        if re.fullmatch(rf"(?:in |unix |epoch )?(?:{pattern})\.?(?:,? (?:since|from|after|utc)\b.*)?", words):
            return unit
    return None


@lru_cache(4096)
def split_title(title: str) -> tuple[str, str]:
    """A title's name and what stands in the place of a unit: `Time (ms)`, `time_us`, `t/s`, `TimeUS`."""
    title = loosely(title)
    found = _BRACKETS.fullmatch(title) or _SUFFIX.fullmatch(title)
    return (found[1], found[2]) if found else (title, "")


def unit_of_epoch(stamp: float) -> str | None:
    """The unit in which a stamp is a time of our own years, counted from 1970."""
    for unit in ("s", "ms", "us", "ns"):
        if EPOCH[0] <= stamp * float(UNITS[unit]) < EPOCH[1]:
            return unit
    return None


def time_columns(titles: Sequence[str], taken: Collection[int] = ()) -> list[int]:
    """The positions of the likeliest time columns. Those `taken` by a signal come last."""
    ranks = {}
    for position, title in enumerate(titles):
        if (rank := _rank(title)) is not None:
            ranks[position] = (position in taken, rank)
    best = min(ranks.values(), default=None)
    return [position for position, rank in ranks.items() if rank == best]


def date_columns(titles: Sequence[str]) -> list[int]:
    """Those titled `Date`, or else with that word in their title."""
    found = [position for position, title in enumerate(titles) if _DATE_NAME.search(loosely(title))]
    return [position for position in found if split_title(titles[position])[0] == "date"] or found


@lru_cache(4096)
def _rank(title: str) -> int | None:
    """The lower, the likelier that a title is the time's."""
    name, unit = split_title(title)
    if name == "t" and title.strip().startswith("T"):  # more often a temperature
        return 4 if not unit or unit_named(unit) else None
    if _USUAL_NAME.fullmatch(name) and not unit:
        return 0
    if _OTHER_NAME.fullmatch(name) and not unit.isdigit():
        return 1 if not unit or unit_named(unit) else 2
    return 3 if name == "date" else None
