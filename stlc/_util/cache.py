"""What stlc can rebuild: parser tables and compiled kernels. A damaged or read-only cache costs only time."""

import os
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from platformdirs import user_cache_path

from stlc._util.files import write_whole


def cache_folder() -> Path:
    """`$STLC_CACHE`, or the user's own cache folder. It may not exist yet, and may be read-only."""
    return Path(os.environ.get("STLC_CACHE") or user_cache_path("stlc", appauthor=False))


def recall(kind: str, key: str) -> bytes | None:
    """What was kept under this key, if it is whole. A key holds all that the content depends on."""
    with suppress(OSError):
        stored = _path(kind, key).read_bytes()
        if stored[:32] == sha256(key.encode() + stored[32:]).digest():
            return stored[32:]
    return None


def keep(kind: str, key: str, content: bytes) -> None:
    with suppress(OSError):
        write_whole({_path(kind, key): sha256(key.encode() + content).digest() + content})


def _path(kind: str, key: str) -> Path:
    return cache_folder() / kind / sha256(key.encode()).hexdigest()
