"""Between Arrow, NumPy and Python.

Files are read with Arrow and not polars, whose threads do not survive a fork.
These functions go through buffers, because Arrow's own conversions import pandas if it is installed.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


def values(array: pa.Array) -> np.ndarray:
    """Of an array of numbers. What stands in the place of a null is arbitrary."""
    kind = (
        "f" if pa.types.is_floating(array.type) else "u" if pa.types.is_unsigned_integer(array.type) else "i"
    )
    stored = np.frombuffer(
        array.buffers()[1] or b"", f"{kind}{array.type.byte_width}", array.offset + len(array)
    )
    return stored[array.offset :]


def flags(array: pa.Array) -> np.ndarray:
    """Of an array of truths. A null is false."""
    known = pc.and_kleene(array, array.is_valid())
    return values(known.cast(pa.uint8())).view(bool)


def nulls(array: pa.Array) -> np.ndarray:
    return flags(array.is_null()) if array.null_count else np.zeros(len(array), bool)


def matching(text: pa.Array, pattern: str) -> np.ndarray:
    return flags(pc.match_substring_regex(text, pattern))


def select(array: pa.Array, chosen: np.ndarray) -> pa.Array:
    """The cells where `chosen` is true."""
    bits = pa.py_buffer(np.packbits(chosen, bitorder="little"))
    return array.filter(pa.Array.from_buffers(pa.bool_(), len(chosen), [None, bits]))


def distinct(text: pa.Array) -> tuple[list[str], np.ndarray]:
    """The different texts in the order of their first cells, and each cell's index. A null is ""."""
    encoded = text.dictionary_encode(null_encoding="encode")
    return [word or "" for word in encoded.dictionary.to_pylist()], values(encoded.indices)


def from_numbers(numbers: np.ndarray) -> pa.Array:
    """Of float64s. A NaN becomes a null."""
    valid = pa.py_buffer(np.packbits(~np.isnan(numbers), bitorder="little"))
    return pa.Array.from_buffers(pa.float64(), len(numbers), [valid, pa.py_buffer(numbers)])


def from_texts(texts: Sequence[str]) -> pa.Array:
    encoded = [text.encode(errors="replace") for text in texts]
    offsets = np.zeros(len(encoded) + 1, np.int64)
    np.cumsum(np.fromiter(map(len, encoded), np.int64, len(encoded)), out=offsets[1:])
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(pa.large_string(), len(encoded), buffers)
