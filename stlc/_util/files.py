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

from stlc._util.inputs import InputFiles, spare_inputs
from stlc._util.interrupts import uninterrupted
from stlc.errors import StlcError


def write_whole(files: Mapping[Path, bytes | str]) -> None:
    """Write every file aside, then move them into place: a full disk or a crash leaves no half of one.

    Of several files, the last is taken away while the others change. So where it stands, all belong together.
    """
    drafts: dict[Path, Path] = {}
    try:
        for path, content in files.items():
            # A text may quote a file's name, which need not be UTF-8.
            data = content.encode(errors="replace") if isinstance(content, str) else content
            if path.exists() and not path.is_file():  # a pipe or a device cannot be replaced
                path.write_bytes(data)
                continue
            path.parent.mkdir(parents=True, exist_ok=True)
            drafts[path] = _followed(path).with_name(draft_name(path.name, secrets.token_hex(4)))
            if path.exists():
                _write_successor(drafts[path], data, path.stat().st_mode)
            else:
                drafts[path].write_bytes(data)
        with uninterrupted():
            if len(drafts) > 1:
                _followed(list(drafts)[-1]).unlink(missing_ok=True)
            for path, draft in drafts.items():
                draft.replace(_followed(path))
    except OSError as error:
        error.filename = str(path)  # and not its draft's
        error.filename2 = None
        raise
    finally:
        for draft in filter(os.path.lexists, drafts.values()):
            draft.unlink()


def _write_successor(draft: Path, data: bytes, mode: int) -> None:
    """Of a file with this mode. It is private from the start if that is, and on the disk before that goes."""
    draft.touch(mode | 0o600)
    draft.write_bytes(data)
    with draft.open("rb+") as file:
        os.fsync(file.fileno())
    with suppress(OSError):  # some drives have no modes
        draft.chmod(mode)


def clear_drafts(folder: Path, names: Iterable[str]) -> None:
    """Remove what a killed writer of these files left. Only for a folder that is `locked`."""
    for name in names:
        for draft in list(folder.glob(draft_name(name, "*"))):
            draft.unlink(missing_ok=True)


def draft_name(name: str, token: str) -> str:
    return f".{name[:50]}.{token}.part"


def _followed(link: Path) -> Path:
    return Path(os.path.realpath(link))


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Make a folder, and wait for other writers to leave it. Windows and some network drives cannot wait.

    The lock is on the folder itself. The library filelock would leave a file of its own among the results.
    """
    folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        with suppress(ImportError, OSError):
            import fcntl

            descriptor = os.open(folder, os.O_RDONLY)
            stack.callback(os.close, descriptor)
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

    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, format=version, **arrays)
    return buffer.getvalue()


def under_prefix(prefix: str, arrays: Mapping[str, Any]) -> dict[str, Any]:
    """The stored arrays whose names start with `prefix`, by the rest of their names."""
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}


def to_picture(figure: Any, kind: str, **options: Any) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format=kind, **options)
    return buffer.getvalue()


def save_figure(figure: Any, path: str | os.PathLike[str], inputs: InputFiles) -> None:
    """In the format that the path's suffix names. As in matplotlib, a path with none gets `.png`."""
    path = Path(path)
    if not path.suffix:
        path = path.with_suffix(".png")
    spare_inputs([path], inputs)
    write_whole({path: to_picture(figure, path.suffix[1:].lower(), dpi=130)})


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
