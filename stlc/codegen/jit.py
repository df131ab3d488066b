"""numba as stlc uses it: one decorator, and the few primitives that reach generated code.

`load` and `store` take a value that says what a row holds: `ONE_TRACE` for float64, or `SIXTEEN`
for vectors of float32 lanes. So one function serves both the monitor and the search.
"""

import hashlib
import operator
import pickle
import sys
from collections.abc import Callable, Sequence
from functools import partial, wraps
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from llvmlite import ir
from numba import float64, int64, types
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys
from numba.core.serialize import dumps
from numba.core.sigutils import normalize_signature
from numba.extending import intrinsic, models, overload, register_model

from stlc._util.cache import keep, recall
from stlc.codegen.emit import LANES

ONE_TRACE, SIXTEEN = np.float64(0), np.float32(0)
WIDTH = LANES.width


class _Cache(NullCache):
    """numba's own would run a damaged file, and two processes that write to it can swap their entries."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.name = f"{function.__module__}.{function.__qualname__}"

    def _key(self, signature: Any, codegen: Any) -> str:
        return f"{_SOURCES} {self.name} {normalize_signature(signature)} {codegen.magic_tuple()}"

    def load_overload(self, signature: Any, context: Any) -> Any:
        # numba would first import all that it can compile, which takes longer than most commands.
        rtsys.initialize(context)
        stored = recall("functions", self._key(signature, context.codegen()))
        return stored and CompileResult._rebuild(context, *pickle.loads(stored))

    def save_overload(self, signature: Any, result: Any) -> None:
        if not result.library.has_dynamic_globals:
            keep("functions", self._key(signature, result.codegen), dumps(result._reduce()))


def _sources() -> str:
    """A function holds the code of its callees in other files, so its key covers every file with loops."""
    digest = hashlib.sha256(f"{sys.version} {numba.__version__} {llvmlite.__version__}".encode())
    here = Path(__file__)
    for path in sorted(here.parents[1].rglob("*.py")):
        source = path.read_bytes()
        if path == here or f"from {__name__} import".encode() in source:
            digest.update(source)
    return digest.hexdigest()


_SOURCES = _sources()  # at import: the files may change while a process lives


def compiled(function: Callable[..., Any], **options: Any) -> Any:
    """Compile on first use, without the GIL, and cache the result.

    The cache sees only files that import from this one, so a loop must take its constants from such a file.
    """
    dispatcher = numba.njit(function, nogil=True, error_model="numpy", **{"no_cfunc_wrapper": True} | options)
    dispatcher._cache = _Cache(function)
    return dispatcher


# Helpers that only compiled code calls. They allocate nothing, so they skip reference counting.
_helper = partial(numba.njit, error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True, _nrt=False)
inner: Any = _helper()
inlined: Any = _helper(forceinline=True)


class Vector(types.Type):
    """The numba type of a vector register."""

    def __init__(self, code: ir.VectorType) -> None:
        super().__init__(f"stlc.{code}")
        self.code = code


register_model(Vector)(lambda manager, kind: models.PrimitiveModel(manager, kind, kind.code))
lanes = Vector(ir.VectorType(ir.FloatType(), WIDTH))


def primitive(signature: Any) -> Callable[[Callable[..., Any]], Any]:
    """Make a function that writes LLVM IR callable from compiled code.

    `signature` is a numba signature, or a function that gives one for the arguments' types.
    """

    def define(write: Callable[..., Any]) -> Any:
        @wraps(write)
        def typed(_: Any, *kinds: Any) -> Any:
            chosen = signature(*kinds) if callable(signature) else signature
            return chosen, lambda _context, builder, _signature, args: write(builder, *args)

        return intrinsic(typed)

    return define


def pointer(builder: Any, kind: ir.Type, row: Any, *index: Any) -> Any:
    first = builder.inttoptr(row, kind.as_pointer())
    return builder.gep(first, index) if index else first


def shuffled(builder: Any, vector: Any, places: Sequence[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.VectorType(ir.IntType(32), len(places))(places))


def repeated(builder: Any, value: Any, count: int) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, count)(None), value, ir.IntType(32)(0))
    return shuffled(builder, first, [0] * count)


def _held(like: Any) -> Any:
    return float64 if like == float64 else lanes


@primitive(lambda like, *_: _held(like)(like, int64, int64))
def load(builder: Any, like: Any, row: Any, index: Any) -> Any:
    kind = like.type if like.type == ir.DoubleType() else lanes.code
    return builder.load(pointer(builder, kind, row, index), align=4)


@primitive(lambda row, index, value: types.none(int64, int64, value))
def store(builder: Any, row: Any, index: Any, value: Any) -> None:
    builder.store(value, pointer(builder, value.type, row, index), align=4)


@primitive(int64(int64, int64))
def load_index(builder: Any, row: Any, index: Any) -> Any:
    return builder.load(pointer(builder, row.type, row, index))


@primitive(lambda like, _: _held(like)(like, float64))
def splat(builder: Any, like: Any, value: Any) -> Any:
    """A number as one of the values that `like` stands for."""
    return value if like.type == value.type else repeated(builder, builder.fptrunc(value, like.type), WIDTH)


@primitive(lambda left, *_: left(left, left, left, left))
def below(builder: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    """`then` where left < right, and `otherwise` elsewhere or at a NaN."""
    return builder.select(builder.fcmp_ordered("<", left, right), then, otherwise)


@inlined
def lesser(value: Any, folded: Any) -> Any:
    """A NaN `value` is left out."""
    return below(value, folded, value, folded)


@primitive(float64(lanes))
def lane_sum(builder: Any, vector: Any) -> Any:
    for distance in (8, 4, 2, 1):
        vector = builder.fadd(vector, shuffled(builder, vector, [i ^ distance for i in range(WIDTH)]))
    return builder.fpext(builder.extract_element(vector, ir.IntType(32)(0)), ir.DoubleType())


@primitive(types.none(*[int64] * 5))
def call(builder: Any, kernel: Any, rows: Any, scalars: Any, start: Any, stop: Any) -> None:
    """Run a generated kernel. Its first three arguments are addresses."""
    kind = ir.FunctionType(ir.VoidType(), [kernel.type] * 4)
    builder.call(builder.inttoptr(kernel, kind.as_pointer()), [rows, scalars, start, stop])


def _lane_operator(symbol: Any, instruction: str) -> None:
    @primitive(lanes(lanes, lanes))
    def lanewise(builder: Any, left: Any, right: Any) -> Any:
        return getattr(builder, instruction)(left, right, flags=("contract",))

    @overload(symbol, jit_options={"forceinline": True})
    def typed(left, right):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN202
        return (lambda left, right: lanewise(left, right)) if left == right == lanes else None


for _symbol, _instruction in ((operator.add, "fadd"), (operator.sub, "fsub"), (operator.mul, "fmul")):
    _lane_operator(_symbol, _instruction)
