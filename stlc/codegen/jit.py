"""numba as stlc uses it: one decorator, and the few primitives that reach generated code.

`load` and `store` take a value that says what a row holds: `ONE_TRACE` for float64, or `SIXTEEN`
for vectors of float32 lanes. So one function serves both the monitor and the search.
"""

import ctypes
import operator
import threading
from collections.abc import Callable, Sequence
from functools import cache, partial, wraps
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import float64, int64, types
from numba.core import event
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from stlc._util.interrupts import uninterrupted
from stlc.codegen.clock import start_clocks, stop_clocks
from stlc.codegen.emit import LANES
from stlc.codegen.jit_cache import cache_for
from stlc.codegen.jit_pipeline import Pipeline
from stlc.codegen.signatures import signature_of
from stlc.errors import StlcError

if numba.config.DISABLE_JIT:
    raise StlcError("NUMBA_DISABLE_JIT is set, but stlc's loops can run only as machine code: unset it")

ONE_TRACE, SIXTEEN = np.float64(0), np.float32(0)
WIDTH = LANES.width


def compiled(function: Callable[..., Any], **options: Any) -> Any:
    """Compile on first use, to run without the GIL, and cache the result."""
    options = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True} | options
    dispatcher = numba.njit(function, pipeline_class=Pipeline, **options)
    dispatcher._cache = cache_for(function, options)
    dispatcher.compile = partial(_interruptible_between_passes, dispatcher.compile)
    return dispatcher


def loop(function: Callable[..., Any]) -> Any:
    """As `compiled`, for a function that allocates nothing. It is quicker to call."""
    return compiled(function, _nrt=False)


def by_address(function: Callable[..., Any]) -> Any:
    """As `loop`, for a function that a kernel calls. Its annotations give its signature."""
    return compiled(function, _nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=False)


@cache
def address_of(function: Any) -> int:
    function.compile(signature := signature_of(function))
    return types.CompileResultWAP(function.overloads[signature]).address


def _interruptible_between_passes(compile_loop: Callable[[Any], Any], signature: Any) -> Any:
    """Elsewhere numba would swallow a `KeyboardInterrupt`, or be left half set up by it."""
    with uninterrupted() as checkpoint, event.install_listener("numba:run_pass", _BeforeEachPass(checkpoint)):
        return compile_loop(signature)


class _BeforeEachPass(event.Listener):
    """Calls a function before each pass of numba's compiler that this thread runs."""

    def __init__(self, function: Callable[[], None]) -> None:
        self._function = function
        self._thread = threading.current_thread()

    def on_start(self, _: Any) -> None:
        if threading.current_thread() is self._thread:
            self._function()

    def on_end(self, _: Any) -> None:
        pass


class _OnTheCompileClock(event.Listener):
    def on_start(self, _: Any) -> None:
        start_clocks()

    def on_end(self, _: Any) -> None:
        stop_clocks()


event.register("numba:compiler_lock", _OnTheCompileClock())


# Helpers that only compiled code calls. They allocate nothing, so they skip reference counting.
INNER = {
    "pipeline_class": Pipeline,
    "error_model": "numpy",
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
    "_nrt": False,
}
INLINED = INNER | {"forceinline": True}  # for hot calls: passing a tuple of arrays costs some 100 ns
inner: Any = numba.njit(**INNER)
inlined: Any = numba.njit(**INLINED)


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


def stream_of(rng: np.random.Generator) -> tuple[int, int]:
    """For `uniform`, as long as `rng` lives. numba's own support for generators takes long to compile."""
    interface = rng.bit_generator.ctypes
    return ctypes.cast(interface.next_double, ctypes.c_void_p).value or 0, interface.state_address


@primitive(float64(types.UniTuple(int64, 2)))
def uniform(builder: Any, stream: Any) -> Any:
    """What `rng.random()` would give."""
    function, state = (builder.extract_value(stream, index) for index in range(2))
    kind = ir.FunctionType(ir.DoubleType(), [state.type])
    return builder.call(builder.inttoptr(function, kind.as_pointer()), [state])


def _lane_operator(symbol: Any, instruction: str) -> None:
    @type_callable(symbol)
    def typed(_: Any) -> Any:
        return lambda left, right: lanes if left == right == lanes else None

    @lower_builtin(symbol, lanes, lanes)
    def write(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return getattr(builder, instruction)(*args, flags=("contract",))


for _symbol, _instruction in ((operator.add, "fadd"), (operator.sub, "fsub"), (operator.mul, "fmul")):
    _lane_operator(_symbol, _instruction)
