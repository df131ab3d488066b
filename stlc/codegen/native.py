"""Generated kernels, loaded into this process by LLVM's ORC JIT.

**Whoever holds a raw `address` must keep its `Kernel` alive**: store the kernel beside the address, or take
the address from `address_for(owner)`. Code is unloaded once no `Kernel` refers to it and `RECENT` other
kernels have been asked for since, and a call to it then crashes the process.
"""

import ctypes
import math
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import count
from typing import Any

import llvmlite.binding as llvm
import numpy as np

from stlc._util.interrupts import uninterrupted
from stlc.codegen.clock import compiling
from stlc.codegen.emit import LANES, Layout, emit
from stlc.codegen.float32 import for_lanes
from stlc.codegen.lookups import resolve
from stlc.codegen.object_code import fingerprint, object_code, target, target_machine
from stlc.ir.expr import Expr

Signature = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)

# How many kernels stay loaded for reuse. A mission has about 20. Each takes two or three memory maps,
# of which Linux allows a process 65,530.
RECENT = 512


@dataclass(frozen=True)
class Kernel:
    """Compiled code calls `address`; Python calls the kernel itself."""

    function: Callable[..., None]  # keeps the code loaded, and its external symbols alive
    address: int

    def __call__(self, rows: np.ndarray, scalars: np.ndarray, start: int, stop: int) -> None:
        self.function(rows.ctypes.data, scalars.ctypes.data, start, stop)

    def address_for(self, owner: object) -> int:
        """The address, valid for as long as `owner` lives. An array can be an owner; a tuple cannot."""
        weakref.finalize(owner, lambda _kernel: None, self)
        return self.address


def build(
    layout: Layout,
    reads: Sequence[Expr],
    writes: Sequence[Expr],
    scalars: Iterable[Expr] = (),
    shared: Sequence[Expr] = (),
) -> Kernel:
    """A kernel whose row table lists `reads`, then `shared`, then `writes`."""
    rows = count()
    lanes, common = dict(zip(reads, rows)), dict(zip(shared, rows))
    return build_on(layout, lanes, common, scalars, {next(rows): expr for expr in writes})


def build_on(
    layout: Layout,
    reads: Mapping[Expr, int],
    shared: Mapping[Expr, int],
    scalars: Iterable[Expr],
    writes: Mapping[int, Expr],
) -> Kernel:
    """A kernel over any rows of a table."""
    if layout is LANES:
        writes = dict(zip(writes, for_lanes(list(writes.values()), reads, shared)))
    module = emit(layout, reads, shared, scalars, writes)
    return load(module.text, {name: resolve(target) for target, name in module.externals.items()})


def load(text: str, symbols: Mapping[str, np.ndarray | int] | None = None) -> Kernel:
    """The function `@kernel` of a module of LLVM IR.

    `symbols` resolves the module's external names, each to an array or to the address of a function.
    They are resolved at each load, so the cached object code does not depend on them. The kernel keeps
    the arrays alive. Any other name, such as `tanh`, is looked up in the process.
    """
    symbols = dict(symbols or {})
    imports = {name: _address(symbol) for name, symbol in symbols.items()}
    with compiling():
        library = _library(text, imports)
    function: Any = Signature(library.address)
    function.kept_alive = library, symbols
    return Kernel(function, library.address)


def empty(layout: Layout, rows: int, samples: int) -> np.ndarray:
    """Zeroed rows for a layout's kernels, aligned for vector loads."""
    shape = (rows, samples, LANES.width) if layout is LANES else (rows, max(samples, layout.width))
    memory = np.zeros(math.prod(shape) * layout.bits // 8 + 64, np.uint8)
    return np.ndarray(shape, np.float32 if layout is LANES else np.float64, memory, -memory.ctypes.data % 64)


def addresses(*blocks: np.ndarray) -> np.ndarray:
    """The row table of some blocks of rows. The caller keeps the blocks alive."""
    rows: list[int] = []
    for block in blocks:
        if len(block):
            first, stride = block.ctypes.data, block.strides[0]
            rows += [first + row * stride for row in range(len(block))]
    return np.array(rows, np.int64)


def _address(symbol: np.ndarray | int) -> int:
    return symbol.ctypes.data if isinstance(symbol, np.ndarray) else symbol


class _Library:
    """One kernel's object code, linked into the process until this object is collected."""

    def __init__(self, code: bytes, imports: Mapping[str, int]) -> None:
        builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process().export_symbol("kernel")
        for name, address in imports.items():
            builder.import_symbol(name, address)
        number = next(_LIBRARY_NUMBERS)
        jit = _jit(number // _LIBRARIES_A_JIT)
        tracker = builder.link(jit, f"library{number}")
        self.address: int = tracker["kernel"]
        unload = weakref.finalize(self, _unload, tracker, jit)
        unload.atexit = False  # another thread may be running the code while Python exits


def _unload(tracker: Any, jit: Any) -> None:
    """The JIT is held until now, since the garbage collector might otherwise free it before its tracker."""
    tracker.close()


# A JIT keeps 11 kB for every library that it has ever linked, and a new one takes 150 kB and 0.4 ms.
# So each serves a batch of libraries, and goes with the last of them.
_LIBRARIES_A_JIT = 32
_LIBRARY_NUMBERS = count()


@lru_cache(maxsize=1)
def _jit(batch: int) -> Any:
    return llvm.create_lljit_compiler(target_machine(target()))


_LOADED: OrderedDict[tuple[Any, ...], _Library] = OrderedDict()  # the most recently used comes last
_LOCK = threading.Lock()


def _library(text: str, imports: Mapping[str, int]) -> _Library:
    """Threads compile outside the lock, so that two large kernels can take two cores."""
    key = (fingerprint(text), *sorted(imports.items()))
    library = _LOADED.get(key)
    if library is None:
        code = object_code(text)
        with uninterrupted():
            library = _Library(code, imports)
    with _LOCK:
        _LOADED[key] = library
        _LOADED.move_to_end(key)
        while len(_LOADED) > RECENT:
            _LOADED.popitem(last=False)
    return library
