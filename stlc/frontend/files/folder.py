"""Opens files within a mission's own folder, and keeps their bytes so that the mission needs it no more."""

import os
import posixpath
from dataclasses import replace
from pathlib import Path, PureWindowsPath

from stlc.errors import Source
from stlc.frontend.resource_limits import MAX_FILE_BYTES


class BadFile(Exception):
    """`complaint` completes a sentence that starts with the file's name."""

    def __init__(self, complaint: str, advice: str | None = None, too_large: bool = False) -> None:
        self.complaint, self.advice, self.too_large = complaint, advice, too_large


class Folder:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._files = dict(source.files)

    @property
    def source(self) -> Source:
        """The mission with every file that was read, and without its folder."""
        return replace(self._source, files=tuple(sorted(self._files.items())), folder=None)

    def read(self, name: str, beside: str = "") -> bytes:
        """`name` is relative to the mission, or to the file that it is `beside`."""
        path = posixpath.normpath(posixpath.join(posixpath.dirname(_slashed(beside)), _slashed(name)))
        if PureWindowsPath(name).anchor or path.split("/")[0] == "..":
            raise BadFile("is outside the mission's folder", "put it there, and give its path from there")
        if path not in self._files:
            self._files[path] = self._open(path)
        return self._files[path]

    def _open(self, name: str) -> bytes:
        if self._source.folder is None:
            raise BadFile(
                "cannot be opened by a mission that is given as text", "save it, and use `stlc.load`"
            )
        room = MAX_FILE_BYTES - sum(map(len, self._files.values()))
        try:
            path = Path(os.path.realpath(Path(self._source.folder, name)))
            if not path.is_relative_to(self._source.folder):
                raise BadFile("is a link that leads out of the mission's folder", "copy the file there")
            if path.stat().st_size > room:
                raise BadFile(f"takes the mission's files past {MAX_FILE_BYTES >> 20} MB", too_large=True)
            if not path.is_file():  # a pipe would never end
                raise BadFile("is not a plain file")
            return path.read_bytes()
        except FileNotFoundError:
            raise BadFile(
                "does not exist", "a path counts from the folder of the file that gives it"
            ) from None
        except (OSError, ValueError) as error:
            raise BadFile(f"cannot be read: {getattr(error, 'strerror', error)}") from None


def _slashed(name: str) -> str:
    return name.replace("\\", "/")


def text_of(content: bytes) -> str:
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise BadFile("is not UTF-8 text", "save it as UTF-8")
    return text
