"""What stlc can rebuild: parser tables and machine code. A damaged or read-only cache costs only time."""

import os
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Literal, get_args

from platformdirs import user_cache_path

from stlc._util.files import draft_name, write_whole

Kind = Literal["parser", "kernels", "functions"]

SIZE_LIMIT = 256 * 2**20  # bytes
_BLOCK = 4096  # the least that a file takes on most disks
_CHECKSUM_BYTES = 32
_ENTRY_NAME = "[0-9a-f]" * 64
_DRAFT_NAME = draft_name("?" * 64, "*")


def cache_folder() -> Path:
    """`$STLC_CACHE`, or the user's own cache folder. It may not exist yet, and may be read-only."""
    return Path(os.environ.get("STLC_CACHE") or user_cache_path("stlc", appauthor=False))


def recall(kind: Kind, key: str) -> bytes | None:
    """What was kept under this key, if it is whole. A key holds all that the content depends on."""
    path = _path(kind, key)
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    checksum, content = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
    if checksum != _checksum(key, content):
        return None
    with suppress(OSError):
        os.utime(path)  # pruning goes by the time of last use
    return content


def keep(kind: Kind, key: str, content: bytes) -> None:
    checksum = _checksum(key, content)
    with suppress(OSError):
        write_whole({_path(kind, key): checksum + content})
    # Listing the cache is slow. With the checksum as a random number, it happens once for each twentieth
    # of the limit that is written, on average, however many processes do the writing.
    if int.from_bytes(checksum) % (SIZE_LIMIT // 20) < max(len(content), _BLOCK):
        prune()


def prune() -> None:
    """Delete the least recently used entries, and drafts of killed writers, beyond the size limit."""
    entries = []
    for kind in get_args(Kind):
        folder = cache_folder() / kind
        for path in [*folder.glob(_ENTRY_NAME), *folder.glob(_DRAFT_NAME)]:
            with suppress(OSError):  # another process may be pruning too
                status = path.stat()
                entries.append((status.st_mtime, max(status.st_size, _BLOCK), path))
    total = 0
    for _, size, path in sorted(entries, reverse=True):
        total += size
        if total > SIZE_LIMIT:
            with suppress(OSError):
                path.unlink()


def _checksum(key: str, content: bytes) -> bytes:
    return sha256(key.encode() + content).digest()


def _path(kind: Kind, key: str) -> Path:
    return cache_folder() / kind / sha256(key.encode()).hexdigest()
