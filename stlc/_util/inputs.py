"""The files that a job has read, which none of its outputs may replace."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from stlc.errors import StlcError

InputFiles = tuple[Path, ...]


def input_files(*sources: Any) -> InputFiles:
    """The files among some sources and lists of them. Arrays, data frames, pipes and None are left out."""
    found: list[Path] = []
    for source in sources:
        if isinstance(source, list | tuple):
            found += input_files(*source)
        elif isinstance(source, str | os.PathLike) and os.path.isfile(source):  # noqa: PTH113  (never raises)
            found.append(Path(source).resolve())
    return tuple(found)


def spare_inputs(outputs: Iterable[str | os.PathLike[str]], inputs: InputFiles) -> None:
    """Refuse an output that is an input, by any spelling of its path or through a link of either kind."""
    for output in outputs:
        target = Path(os.path.realpath(output))  # `new/../a` becomes `a` once writing has made `new`
        if target.is_file() and any(path.exists() and target.samefile(path) for path in inputs):
            raise StlcError(f"{output} is an input, and would be overwritten: choose another place to write")
