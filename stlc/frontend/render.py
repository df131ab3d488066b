"""Diagnostics as text: in full with the line and its marked span, or for GitHub's annotations."""

import unicodedata
from typing import Any

from stlc.errors import Diagnostic

_CONTEXT = 100  # characters of a long line shown on each side of the mark


def printable(text: str) -> str:
    """The text with no character that a terminal would obey."""
    return "".join(c if c.isprintable() else " " if c.isspace() else "\ufffd" for c in text)


def display_width(text: str) -> int:
    return sum(0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF") for c in text)


def full(diagnostic: Diagnostic) -> str:
    text, span, line = diagnostic.source.text, diagnostic.span, diagnostic.line
    heading = f"{diagnostic.severity}[{diagnostic.code}]: {diagnostic.message}"
    if span.end == 0:  # about the whole file
        return concise(diagnostic)
    start = span.start - diagnostic.column + 1
    before = text[max(start, span.start - _CONTEXT) : span.start]
    before = printable("…" * (start < span.start - _CONTEXT) + before)
    rest = printable(text[span.start : span.start + 2 * _CONTEXT].partition("\n")[0])
    marks = "^" * max(1, display_width(rest[: span.end - span.start]))
    gutter = " " * len(str(line))
    lines = [
        heading,
        f"{gutter}--> {diagnostic.source.path}:{line}:{diagnostic.column}",
        f"{gutter} |",
        f"{line} | {before}{rest}",
        f"{gutter} | {' ' * display_width(before)}{marks} {diagnostic.help or ''}",
    ]
    return "\n".join(printable(line).rstrip() for line in lines)


def concise(diagnostic: Diagnostic) -> str:
    return printable(str(diagnostic))


def github(diagnostic: Diagnostic) -> str:
    def escaped(text: str, special: str = "%") -> str:
        return "".join(f"%{ord(c):02X}" if c in special else c for c in printable(text))

    place = f"file={escaped(diagnostic.source.path, '%:,')},line={diagnostic.line},col={diagnostic.column}"
    message = diagnostic.message + (f" ({diagnostic.help})" if diagnostic.help else "")
    return f"::{diagnostic.severity} {place},title=stlc ({diagnostic.code})::{escaped(message)}"


def record(diagnostic: Diagnostic) -> dict[str, Any]:
    """Its entry in `stlc lint --format json`."""
    keys = ("line", "column", "severity", "code", "message", "help")
    return {"path": diagnostic.source.path} | {key: getattr(diagnostic, key) for key in keys}
