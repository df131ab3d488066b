"""Finding a set bit, in compiled code."""

from typing import Any

from llvmlite import ir
from numba import int64

from stlc.codegen.jit import primitive


@primitive(int64(int64))
def lowest_bit(builder: Any, word: Any) -> Any:
    """Of a word that is not zero."""
    return builder.cttz(word, ir.IntType(1)(1))


@primitive(int64(int64))
def highest_bit(builder: Any, word: Any) -> Any:
    return builder.sub(word.type(63), builder.ctlz(word, ir.IntType(1)(1)))
