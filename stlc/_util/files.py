"""Stored results: files that appear whole or not at all, and JSON as stlc spells it."""

import io
import json
import math
import os
import secrets
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from stlc._util.interrupts import uninterrupted
from stlc.errors import StlcError


def write_whole(files: Mapping[Path, bytes | str]) -> None:
    """Write every file aside, then move them into place: a full disk or a crash leaves no half of one.

    Of several files, the last is taken away while the others change. So where it stands, all belong together.
    """
    drafts: dict[Path, Path] = {}
    try:
        for path, content in files.items():
            draft = path
            if path.is_file() or not path.exists():  # a pipe or a device cannot be replaced
                path.parent.mkdir(parents=True, exist_ok=True)
                draft = drafts[path] = _behind(path).with_name(draft_name(path.name, secrets.token_hex(4)))
            if mode := path.is_file() and path.stat().st_mode:
                draft.touch(mode | 0o600)  # a private file's successor is private from the start
            draft.write_bytes(content.encode() if isinstance(content, str) else content)
            if mode:  # the old file goes only when the new one is on the disk
                with draft.open("rb+") as file:
                    os.fsync(file.fileno())
                with suppress(OSError):  # some drives have no modes
                    draft.chmod(mode)
        with uninterrupted():
            if len(drafts) > 1:
                _behind([*drafts][-1]).unlink(missing_ok=True)
            for path, draft in drafts.items():
                draft.replace(_behind(path))
    except OSError as error:
        error.filename, error.filename2 = str(path), None
        raise
    finally:
        for draft in filter(os.path.lexists, drafts.values()):
            draft.unlink()


def clear_drafts(folder: Path, names: Iterable[str]) -> None:
    """Remove what a killed writer of these files left. Only for a folder that is `locked`."""
    for draft in [draft for name in names for draft in folder.glob(draft_name(name, "*"))]:
        draft.unlink(missing_ok=True)


def draft_name(name: str, token: str) -> str:
    return f".{name[:50]}.{token}.part"


def _behind(link: Path) -> Path:
    return Path(os.path.realpath(link))


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Make a folder, and wait for other writers to leave it. Windows and some network drives cannot wait."""
    folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        with suppress(ImportError, OSError):
            import fcntl

            stack.callback(os.close, descriptor := os.open(folder, os.O_RDONLY))
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield


@contextmanager
def stored_arrays(path: Path, what: str, newest: int) -> Iterator[dict[str, Any]]:
    """The arrays of a versioned `.npz` file. A failure to make sense of them becomes a message."""
    import zlib
    from zipfile import BadZipFile

    import numpy as np

    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
            arrays = dict(archive)
        if int(arrays["format"]) > newest:
            raise StlcError(f"{path} has format {arrays['format']}, from a newer stlc: upgrade to open it")
        yield arrays
    except OSError as error:
        raise StlcError(f"cannot read the {what} {path}: {error.strerror or error}") from error
    except (ValueError, LookupError, TypeError, EOFError, RuntimeError, BadZipFile, zlib.error) as error:
        raise StlcError(f"{path} is damaged, or is not a {what} that stlc wrote") from error


def to_npz(arrays: Mapping[str, Any], version: int) -> bytes:
    """What `stored_arrays` opens."""
    import numpy as np

    np.savez(buffer := io.BytesIO(), allow_pickle=False, format=version, **arrays)
    return buffer.getvalue()


def to_picture(figure: Any, kind: str, **options: Any) -> bytes:
    figure.savefig(buffer := io.BytesIO(), format=kind, **options)
    return buffer.getvalue()


def to_json(value: Any) -> str:
    """Strict JSON: infinities are the strings "inf" and "-inf", and NaN is null."""
    return json.dumps(_plain(value), indent=2, allow_nan=False)


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value
