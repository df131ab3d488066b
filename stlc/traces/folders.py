"""The logs in a folder."""

import os
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from stlc.errors import StlcError

SUFFIXES = (".csv", ".tsv", ".parquet", ".xlsx", ".ulg", ".bag", ".mcap", ".db3", ".mf4", ".mdf")


def is_bag(path: Path) -> bool:
    """A ROS 2 bag is a folder, and one log."""
    return (path / "metadata.yaml").is_file() and any(
        file.suffix in (".db3", ".mcap", ".zstd") for file in path.iterdir()
    )


def is_folder(source: Any) -> bool:
    """Whether a source stands for the logs in it."""
    return isinstance(source, str | os.PathLike) and os.path.isdir(source) and not is_bag(Path(source))  # noqa: PTH112


def with_folders_opened(source: Any) -> Any:
    """A folder as the list of its logs, also within a list."""
    if isinstance(source, list | tuple):
        return [log for each in source for log in (logs_in(Path(each))[0] if is_folder(each) else [each])]
    return logs_in(Path(source))[0] if is_folder(source) else source


def logs_in(folder: Path, others: Collection[Path] = ()) -> tuple[list[Path], list[Path]]:
    """The logs at any depth, and the files with other suffixes. `others` are known to be no logs."""
    logs: list[Path] = []
    skipped: list[Path] = []
    for path in _entries(folder, set()):
        if not others or path.resolve() not in others:
            (logs if path.suffix.lower() in SUFFIXES or path.is_dir() else skipped).append(path)
    if not logs:
        raise StlcError(f"{folder}: no log is in this folder: no file ends in {', '.join(SUFFIXES)}")
    return logs, skipped


def _entries(folder: Path, seen: set[Path]) -> Iterator[Path]:
    """Hidden files, and the lock files of Excel, are left out. `seen` stops a circle of links."""
    seen.add(folder.resolve())
    for path in sorted(folder.iterdir()):
        if path.name.startswith((".", "~$")):
            continue
        if not is_folder(path):
            yield path
        elif path.resolve() not in seen:
            yield from _entries(path, seen)
