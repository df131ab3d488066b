"""The exceptions that stlc raises, and the diagnostics that they carry."""

import hashlib
from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True)
class Span:
    """A stretch of source text, as offsets in characters."""

    start: int = 0
    end: int = 0


@dataclass(frozen=True)
class Source:
    """A mission's text, the name that messages give it, and the files that it reads."""

    text: str = ""
    path: str = "<mission>"
    files: tuple[tuple[str, bytes], ...] = field(default=(), repr=False)  # by their paths from the mission
    folder: str | None = None  # where files are still to be opened; a checked mission has them all

    @property
    def sha256(self) -> str:
        """Of the text, and of the name and the content of any files."""
        digest = hashlib.sha256(self.text.encode())
        for name, content in self.files:
            digest.update(f"\0{name}\0{len(content)}\0".encode())
            digest.update(content)
        return digest.hexdigest()

    def position(self, offset: int) -> tuple[int, int]:
        """The line and column of an offset, both from 1."""
        return self.text.count("\n", 0, offset) + 1, offset - self.text.rfind("\n", 0, offset)


@dataclass(frozen=True)
class Diagnostic:
    """One finding about a place in a mission."""

    code: str
    message: str
    source: Source
    span: Span
    help: str | None = None
    severity: Literal["error", "warning"] = "error"

    @property
    def line(self) -> int:
        return self.source.position(self.span.start)[0]

    @property
    def column(self) -> int:
        return self.source.position(self.span.start)[1]

    def __str__(self) -> str:
        place = f"{self.source.path}:{self.line}:{self.column}"
        advice = f" ({self.help})" if self.help else ""
        return f"{place}: {self.severity}[{self.code}]: {self.message}{advice}"


class StlcError(Exception):
    """stlc could not do its job. The message names the cause."""


class MissionError(StlcError):
    """A mission is wrong. `diagnostics` says where."""

    def __init__(self, *diagnostics: Diagnostic) -> None:
        super().__init__(*diagnostics)
        self.diagnostics = diagnostics

    def __str__(self) -> str:
        return "\n".join(map(str, self.diagnostics))


def missing_extra(need: str, extra: str) -> StlcError:
    command = f'pip install ".[{extra}]"'
    return StlcError(f"{need}, from the extra stlc[{extra}]: run `{command}` in stlc's source folder")
