"""Annotations from which a loop's signature follows, so that it can be compiled before it is called.

An array's name gives its element and its number of dimensions. Its rows are contiguous.
"""

from typing import Annotated, Any, get_args, get_origin, get_type_hints

import numpy as np
from numba import boolean, float32, float64, int32, int64, types

Floats1 = Annotated[np.ndarray, float64[::1]]
Floats2 = Annotated[np.ndarray, float64[:, ::1]]
Floats3 = Annotated[np.ndarray, float64[:, :, ::1]]
Singles2 = Annotated[np.ndarray, float32[:, ::1]]
Singles3 = Annotated[np.ndarray, float32[:, :, ::1]]
Ints1 = Annotated[np.ndarray, int64[::1]]
Ints2 = Annotated[np.ndarray, int64[:, ::1]]
Ints3 = Annotated[np.ndarray, int64[:, :, ::1]]
ShortInts1 = Annotated[np.ndarray, int32[::1]]
ShortInts2 = Annotated[np.ndarray, int32[:, ::1]]
Flags1 = Annotated[np.ndarray, boolean[::1]]
Flags2 = Annotated[np.ndarray, boolean[:, ::1]]
Doubles = Annotated[Any, types.CPointer(float64)]  # a bare address

_NUMBERS = {int: int64, float: float64, bool: boolean}


def signature_of(loop: Any) -> tuple[Any, ...]:
    """The numba types of its arguments."""
    hints = get_type_hints(loop.py_func, include_extras=True)
    return tuple(_type_of(hint) for name, hint in hints.items() if name != "return")


def _type_of(hint: Any) -> Any:
    if hint in _NUMBERS:
        return _NUMBERS[hint]
    if get_origin(hint) is Annotated:
        return get_args(hint)[1]
    if get_origin(hint) is tuple:
        return types.BaseTuple.from_types([*map(_type_of, get_args(hint))])
    if not hasattr(hint, "_fields"):
        raise TypeError(f"{hint} does not say which numba type it is: use an annotation of {__name__}")
    fields = get_type_hints(hint, include_extras=True).values()
    return types.BaseTuple.from_types([*map(_type_of, fields)], hint)
